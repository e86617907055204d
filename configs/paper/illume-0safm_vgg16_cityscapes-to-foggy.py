# All three discriminators, and no attention.
_base_ = "illume_vgg16_cityscapes-to-foggy.py"

first, second = _base_.model.neck.blocks
model = dict(neck=dict(blocks=[dict(first, attention=False), dict(second, attention=False)]))
