# small.py with DINOv2-base, and a pyramid and heads of twice the width.
_base_ = "./small.py"

model = dict(
    backbone=dict(pretrained_weights="timm/vit_base_patch14_dinov2.lvd142m", dino=dict(width=768)),
    neck=dict(fpn=dict(out_channels=256)),
    rpn_head=dict(in_channels=256, feat_channels=256),
    roi_head=dict(
        bbox_roi_extractor=dict(out_channels=256),
        bbox_head=dict(in_channels=256, fc_out_channels=1024),
    ),
    train_cfg=dict(
        rpn_proposal=dict(nms_pre=2000, max_per_img=1000), rcnn=dict(sampler=dict(num=256))
    ),
)
