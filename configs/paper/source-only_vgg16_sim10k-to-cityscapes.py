_base_ = "illume_vgg16_sim10k-to-cityscapes.py"

model = dict(neck=dict(blocks=[]), instance_alignment=None)
