_base_ = [
    "../_base_/models/r18.py",
    "../_base_/datasets/folders.py",
    "../_base_/recipes/plus.py",
    "../_base_/schedules/short-adamw.py",
    "../_base_/runtime.py",
]

teacher = dict(align_early=False, zoom=None)
referee = dict(weights="facebook/dinov2-small")
