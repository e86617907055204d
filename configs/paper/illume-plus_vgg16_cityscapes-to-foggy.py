_base_ = [
    "../_base_/paper/vgg16.py",
    "../_base_/datasets/cityscapes-to-foggy.py",
    "../_base_/recipes/plus.py",
]

model = dict(classes=_base_.classes)
