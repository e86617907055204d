_base_ = [
    "../_base_/models/base.py",
    "../_base_/datasets/folders.py",
    "../_base_/recipes/default.py",
    "../_base_/schedules/default.py",
    "../_base_/runtime.py",
]

train_dataloader = dict(batch_size=4)
