# A third block, on the backbone's output.
_base_ = "illume_vgg16_cityscapes-to-foggy.py"

first, second = _base_.model.neck.blocks
model = dict(neck=dict(blocks=[first, second, dict(second, after="conv5_3")]))
