# ILLUME++ without its alignment and its referee: the teacher alone.
_base_ = [
    "../_base_/models/r18.py",
    "../_base_/datasets/folders.py",
    "../_base_/recipes/plus.py",
    "../_base_/schedules/short-adamw.py",
    "../_base_/runtime.py",
]

model = dict(neck=dict(blocks=[]), instance_alignment=None)
teacher = dict(align_early=False, zoom=None)
