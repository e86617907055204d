_base_ = "./faster-rcnn.py"

model = dict(
    pretrained_weights="timm/resnet101.tv_in1k",
    backbone=dict(
        type="ResNet",
        depth=101,
        num_stages=3,
        strides=(1, 2, 2),
        dilations=(1, 1, 1),
        out_indices=(2,),
        frozen_stages=0,
        norm_cfg=dict(type="BN", requires_grad=False),
    ),
    neck=dict(
        blocks=[
            dict(after="layer1", channels=256, loss="least_squares"),
            dict(after="layer2", channels=512, loss="cross_entropy"),
        ]
    ),
    rpn_head=dict(in_channels=1024, feat_channels=512),
    roi_head=dict(
        shared_head=dict(type="ResLayer", depth=101, norm_cfg=dict(type="BN", requires_grad=False)),
        bbox_roi_extractor=dict(out_channels=1024),
        # layer4 halves the 7×7 RoI, so the head averages over 4×4.
        bbox_head=dict(type="BBoxHead", with_avg_pool=True, roi_feat_size=4, in_channels=2048),
    ),
    train_cfg=dict(rcnn=dict(sampler=dict(num=128))),
)
