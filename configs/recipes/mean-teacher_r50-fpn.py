# ILLUME++ without its alignment: the teacher alone.
_base_ = "./illume-plus_r50-fpn.py"

model = dict(neck=dict(blocks=[]), instance_alignment=None)
