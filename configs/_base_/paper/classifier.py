# The classifier of Table 6. The paper gives none of its settings, so these are our choice.
_base_ = ["../recipes/flips.py", "../schedules/paper.py", "../runtime.py"]

model = dict(
    type="UDAClassifier",
    classes=None,
    pretrained_weights="timm/resnet50.tv_in1k",
    data_preprocessor=dict(
        type="DetDataPreprocessor",
        mean=[123.675, 116.28, 103.53],
        std=[58.395, 57.12, 57.375],
        bgr_to_rgb=True,
    ),
    backbone=dict(
        type="ResNet",
        depth=50,
        out_indices=(3,),
        frozen_stages=0,
        norm_cfg=dict(type="BN", requires_grad=False),
    ),
    channels=2048,
    neck=dict(
        type="SAFMNeck",
        blocks=[
            dict(after="layer1", channels=256, loss="least_squares"),
            dict(after="layer2", channels=512, loss="cross_entropy"),
        ],
    ),
    instance_alignment=dict(loss="cross_entropy"),
    domain_weight=1.0,
    reversal=dict(strength=1.0),
)
train_cfg = dict(max_iters=5000)
# New layers learn ten times as fast as the pretrained ones.
optim_wrapper = dict(
    optimizer=dict(lr=0.01), paramwise_cfg=dict(custom_keys=dict(backbone=dict(lr_mult=0.1)))
)
