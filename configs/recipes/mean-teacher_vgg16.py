# ILLUME++ without its alignment: the teacher alone.
_base_ = "./illume-plus_vgg16.py"

model = dict(neck=dict(blocks=[]), instance_alignment=None)
