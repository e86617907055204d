# A tiny ILLUME++ that trains from random weights on a CPU, on street scenes that it renders itself:
# clear ones with labels, and foggy ones without. `mmillume demo` compares it with source-only.
_base_ = ["../_base_/models/faster-rcnn.py", "../_base_/runtime.py"]

pipeline = [
    dict(type="LoadImageFromFile", color_type="unchanged"),
    dict(type="PrepareImage", short_side=96, long_side=192),
    dict(type="PackDetInputs"),
]
root = "data/demo"  # each seed below gives other streets
train_dataloader = dict(
    batch_size=8,
    num_workers=0,
    sampler=dict(type="PairedSampler", ratio=(1, 1)),
    collate_fn=dict(type="pack_batch"),
    dataset=dict(
        type="PairedDataset",
        source=dict(
            type="LabelledScenes",
            scenes=dict(root=root, seed=1, count=300, fog=False),
            pipeline=pipeline,
        ),
        target=dict(
            type="UnlabelledScenes",
            scenes=dict(root=root, seed=2, count=300, fog=True),
            pipeline=pipeline,
        ),
    ),
)
val_dataloader = test_dataloader = dict(
    batch_size=8,
    num_workers=0,
    sampler=dict(type="DefaultSampler", shuffle=False),
    dataset=dict(
        type="LabelledScenes",
        scenes=dict(root=root, seed=3, count=100, fog=True),
        pipeline=pipeline,
        test_mode=True,
    ),
)
val_evaluator = test_evaluator = dict(type="DetectionAP")

model = dict(
    classes=("car", "person"),
    backbone=dict(
        type="ResNet",
        depth=18,
        base_channels=16,
        num_stages=2,
        strides=(1, 2),
        dilations=(1, 1),
        out_indices=(1,),
        norm_eval=False,
    ),
    neck=dict(
        blocks=[
            dict(after="layer1", channels=16, loss="least_squares", hidden=(16,), max_keys=32),
            dict(after="layer2", channels=32, loss="cross_entropy", hidden=(32,), max_keys=32),
        ]
    ),
    instance_alignment=dict(proposals=8, hidden=(64,)),
    rpn_head=dict(
        in_channels=32,
        feat_channels=32,
        anchor_generator=dict(scales=[1.8, 3.2], ratios=[0.45, 2.4], strides=[8]),
    ),
    roi_head=dict(
        bbox_roi_extractor=dict(
            roi_layer=dict(output_size=4, sampling_ratio=2), out_channels=32, featmap_strides=[8]
        ),
        bbox_head=dict(
            type="Shared2FCBBoxHead",
            in_channels=32,
            roi_feat_size=4,
            fc_out_channels=128,
            loss_bbox=dict(beta=0.1),
        ),
    ),
    train_cfg=dict(
        rpn=dict(sampler=dict(num=64)),
        rpn_proposal=dict(nms_pre=200, max_per_img=48),
        rcnn=dict(sampler=dict(num=32)),
    ),
    test_cfg=dict(rpn=dict(nms_pre=200, max_per_img=48), rcnn=dict(max_per_img=20)),
    speed=dict(bf16=False),  # the same arithmetic on every CPU
)

augment = dict(flip=0.5, restyle=0.5, colour=0.8)
average = dict(span=0.1)
teacher = dict(start=0.5, threshold=0.8, unsure=0.3)

train_cfg = dict(type="UDATrainLoop", max_iters=600)
optim_wrapper = dict(
    optimizer=dict(type="AdamW", lr=0.003, weight_decay=0.01), clip_grad=dict(max_norm=10)
)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.1, end=20, by_epoch=False),
    dict(type="LateDropLR", share=0.85, gamma=0.2, by_epoch=False),
]
default_hooks = dict(logger=dict(interval=100))
