# All three discriminators, and attention in the first block only.
_base_ = "illume_vgg16_cityscapes-to-foggy.py"

first, second = _base_.model.neck.blocks
model = dict(neck=dict(blocks=[first, dict(second, attention=False)]))
