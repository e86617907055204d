# Labelled source images, unlabelled target images and optional labelled target images to score on.
# A config that inherits this sets the paths and classes: see docs/own-data.md.
pipeline = [
    dict(type="LoadImageFromFile", color_type="unchanged"),
    dict(type="PrepareImage", short_side=600, long_side=1000),
    dict(type="PackDetInputs"),
]

train_dataloader = dict(
    batch_size=8,  # source and target images together
    num_workers=None,  # chosen by the runner
    sampler=dict(type="PairedSampler", ratio=(1, 1)),
    collate_fn=dict(type="pack_batch"),
    dataset=dict(
        type="PairedDataset",
        source=dict(
            type="LabelledImages", ann_file=None, img_dir=None, classes=None, pipeline=pipeline
        ),
        target=dict(type="UnlabelledImages", img_dir=None, pipeline=pipeline),
    ),
)

val_dataloader = dict(
    batch_size=4,
    num_workers=2,
    sampler=dict(type="DefaultSampler", shuffle=False),
    dataset=dict(
        type="LabelledImages",
        ann_file=None,  # None skips validation
        img_dir=None,
        classes=None,
        pipeline=pipeline,
        test_mode=True,
    ),
)
test_dataloader = val_dataloader

val_evaluator = dict(type="DetectionAP")
test_evaluator = val_evaluator
