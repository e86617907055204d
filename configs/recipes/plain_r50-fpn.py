# ILLUME's baseline: source images only, with flips.
_base_ = "./illume_r50-fpn.py"

model = dict(neck=dict(blocks=[]), instance_alignment=None)
