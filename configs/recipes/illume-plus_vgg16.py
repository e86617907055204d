_base_ = [
    "../_base_/models/vgg16.py",
    "../_base_/datasets/folders.py",
    "../_base_/recipes/plus.py",
    "../_base_/schedules/short.py",
    "../_base_/runtime.py",
]
