_base_ = [
    "../_base_/paper/r101.py",
    "../_base_/datasets/voc-to-watercolor.py",
    "../_base_/recipes/flips.py",
]

model = dict(classes=_base_.classes)
