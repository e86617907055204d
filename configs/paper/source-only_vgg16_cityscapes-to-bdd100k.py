_base_ = "illume_vgg16_cityscapes-to-bdd100k.py"

model = dict(neck=dict(blocks=[]), instance_alignment=None)
