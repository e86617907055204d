_base_ = [
    "../_base_/models/small.py",
    "../_base_/datasets/folders.py",
    "../_base_/recipes/plus.py",
    "../_base_/schedules/short-adamw.py",
    "../_base_/runtime.py",
]
