_base_ = "illume_vgg16_cityscapes-to-foggy.py"

model = dict(neck=dict(blocks=[]), instance_alignment=None)
