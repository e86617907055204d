# Classification. The source and the scored set have one folder a class; the target is any folder.
# A config that inherits this sets the paths and classes.
_base_ = "folders.py"

load = [
    dict(type="LoadImageFromFile", color_type="unchanged"),
    dict(type="PrepareImage", short_side=256, long_side=None),
]
crop = dict(type="RandomCrop", crop_size=(224, 224), allow_negative_crop=True)
pipeline = [*load, crop, dict(type="PackDetInputs")]
test_pipeline = [*load, dict(type="CenterCrop", crop_size=224), dict(type="PackDetInputs")]
labelled = dict(_delete_=True, type="ClassFolders", img_dir=None, classes=None)

train_dataloader = dict(
    batch_size=64,
    dataset=dict(source=dict(labelled, pipeline=pipeline), target=dict(pipeline=pipeline)),
)
val_dataloader = dict(batch_size=32, dataset=dict(labelled, pipeline=test_pipeline, test_mode=True))
test_dataloader = val_dataloader

val_evaluator = dict(type="ClassAccuracy")
test_evaluator = val_evaluator
