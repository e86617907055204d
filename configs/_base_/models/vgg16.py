_base_ = "./faster-rcnn.py"

model = dict(
    pretrained_weights="timm/vgg16.tv_in1k",
    backbone=dict(type="VGG16", frozen_stages=2),
    neck=dict(
        blocks=[
            dict(after="conv3_2", channels=256, loss="least_squares"),
            dict(after="conv4_2", channels=512, loss="cross_entropy"),
        ]
    ),
    rpn_head=dict(in_channels=512, feat_channels=512),
    roi_head=dict(
        bbox_roi_extractor=dict(out_channels=512),
        bbox_head=dict(type="VGGBBoxHead", in_channels=512),
    ),
)
