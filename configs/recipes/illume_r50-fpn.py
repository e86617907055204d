_base_ = [
    "../_base_/models/r50-fpn.py",
    "../_base_/datasets/folders.py",
    "../_base_/recipes/flips.py",
    "../_base_/schedules/short.py",
    "../_base_/runtime.py",
]
