_base_ = [
    "../_base_/paper/vgg16.py",
    "../_base_/datasets/sim10k-to-cityscapes.py",
    "../_base_/recipes/plus.py",
]

model = dict(classes=_base_.classes, domain_weight=0.1)
