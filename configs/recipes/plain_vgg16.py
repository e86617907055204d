# ILLUME's baseline: source images only, with flips.
_base_ = "./illume_vgg16.py"

model = dict(neck=dict(blocks=[]), instance_alignment=None)
