_base_ = [
    "../_base_/paper/vgg16.py",
    "../_base_/datasets/cityscapes-to-bdd100k.py",
    "../_base_/recipes/flips.py",
]

model = dict(classes=_base_.classes)
