# The baseline of illume_small.py: flips alone.
_base_ = "./illume_small.py"

model = dict(neck=dict(blocks=[]), instance_alignment=None)
