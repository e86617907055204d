# The demo's baseline: the same model and recipe, less all that needs a target image.
_base_ = "./illume_demo.py"

model = dict(neck=dict(blocks=[]), instance_alignment=None)
teacher = None
