# Light enough to train on a CPU: three stages, a narrow head, and few keys and proposals.
_base_ = "./faster-rcnn.py"

model = dict(
    pretrained_weights="timm/resnet18.tv_in1k",
    backbone=dict(
        type="ResNet",
        depth=18,
        num_stages=3,
        strides=(1, 2, 2),
        dilations=(1, 1, 1),
        out_indices=(2,),
        frozen_stages=0,
        norm_cfg=dict(type="BN", requires_grad=False),
    ),
    neck=dict(
        blocks=[
            dict(after="layer1", channels=64, loss="least_squares", hidden=(64, 32), max_keys=256),
            dict(
                after="layer2", channels=128, loss="cross_entropy", hidden=(128, 64), max_keys=256
            ),
        ]
    ),
    rpn_head=dict(in_channels=256, feat_channels=256),
    roi_head=dict(
        bbox_roi_extractor=dict(out_channels=256),
        bbox_head=dict(type="Shared2FCBBoxHead", in_channels=256, fc_out_channels=512),
    ),
    train_cfg=dict(
        rpn_proposal=dict(nms_pre=2000, max_per_img=300), rcnn=dict(sampler=dict(num=128))
    ),
    test_cfg=dict(rpn=dict(nms_pre=2000)),
)
