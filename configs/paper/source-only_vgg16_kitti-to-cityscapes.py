_base_ = "illume_vgg16_kitti-to-cityscapes.py"

model = dict(neck=dict(blocks=[]), instance_alignment=None)
