# ILLUME++ without its alignment and its referee: the teacher alone.
_base_ = "./illume-plus_r18.py"

model = dict(neck=dict(blocks=[]), instance_alignment=None)
referee = None
