# What the paper's detection benchmarks share: the authors' protocol (see docs/paper.md).
_base_ = "folders.py"

pipeline = [
    dict(type="LoadImageFromFile", color_type="unchanged"),
    dict(type="PrepareImage", short_side=600, long_side=None),
    dict(type="PackDetInputs"),
]
# Cityscapes' groups and VOC's difficult objects count as ordinary boxes.
labelled = dict(pipeline=pipeline, ignore_crowd=False, ignore_difficult=False, drop_others=True)

train_dataloader = dict(
    batch_size=2,
    dataset=dict(source=dict(drop_empty=True, **labelled), target=dict(pipeline=pipeline)),
)
val_dataloader = dict(dataset=labelled)
test_dataloader = val_dataloader

val_evaluator = dict(protocol="11-point")
test_evaluator = val_evaluator
