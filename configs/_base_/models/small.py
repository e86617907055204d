# The default: a frozen DINOv2-small beside three stages of ResNet-18, under a narrow pyramid.
_base_ = "./faster-rcnn.py"

model = dict(
    pretrained_weights="timm/resnet18.tv_in1k",
    backbone=dict(
        type="DinoResNet",
        pretrained_weights="timm/vit_small_patch14_dinov2.lvd142m",
        depth=18,
        num_stages=3,
        strides=(1, 2, 2),
        dilations=(1, 1, 1),
        out_indices=(1, 2),
        frozen_stages=1,
        norm_cfg=dict(type="BN", requires_grad=False),
    ),
    neck=dict(
        blocks=[
            dict(after="layer2", channels=128, loss="least_squares", hidden=(64, 32), max_keys=256),
            dict(after="inject.1", channels=256, hidden=(128, 64), max_keys=256),
        ],
        fpn=dict(
            type="FPN",
            in_channels=[128, 256],
            out_channels=128,
            num_outs=4,
            norm_cfg=dict(type="GN", num_groups=16),
        ),
    ),
    rpn_head=dict(
        in_channels=128,
        feat_channels=128,
        anchor_generator=dict(scales=[1.5, 2.4], strides=[8, 16, 32, 64]),
    ),
    roi_head=dict(
        bbox_roi_extractor=dict(out_channels=128, featmap_strides=[8, 16]),
        bbox_head=dict(
            type="Shared2FCBBoxHead", in_channels=128, fc_out_channels=512, loss_bbox=dict(beta=0.2)
        ),
    ),
    train_cfg=dict(
        rpn=dict(assigner=dict(pos_iou_thr=0.55)),
        rpn_proposal=dict(nms_pre=1000, max_per_img=300),
        rcnn=dict(sampler=dict(num=128)),
    ),
    test_cfg=dict(rpn=dict(nms_pre=1000)),
)
