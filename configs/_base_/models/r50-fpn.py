_base_ = "./faster-rcnn.py"

model = dict(
    pretrained_weights="timm/resnet50.tv_in1k",
    backbone=dict(
        type="ResNet", depth=50, frozen_stages=0, norm_cfg=dict(type="BN", requires_grad=False)
    ),
    neck=dict(
        blocks=[
            dict(after="layer1", channels=256, loss="least_squares"),
            dict(after="layer2", channels=512, loss="cross_entropy"),
        ],
        fpn=dict(type="FPN", in_channels=[256, 512, 1024, 2048], out_channels=256, num_outs=5),
    ),
    rpn_head=dict(
        in_channels=256,
        feat_channels=256,
        anchor_generator=dict(scales=[8], strides=[4, 8, 16, 32, 64]),
    ),
    roi_head=dict(
        bbox_roi_extractor=dict(out_channels=256, featmap_strides=[4, 8, 16, 32]),
        bbox_head=dict(type="Shared2FCBBoxHead", in_channels=256),
    ),
    train_cfg=dict(rpn_proposal=dict(nms_pre=2000, max_per_img=1000)),
    test_cfg=dict(rpn=dict(nms_pre=1000, max_per_img=1000)),
)
