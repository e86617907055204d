# The demo's scenes and recipe around a small stock RetinaNet.
_base_ = "./illume_demo.py"

model = dict(
    _delete_=True,
    type="UDAStockDetector",
    classes=_base_.model.classes,
    data_preprocessor=_base_.model.data_preprocessor,
    detector=dict(
        type="RetinaNet",
        backbone=dict(
            _base_.model.backbone,
            num_stages=3,
            strides=(1, 2, 2),
            dilations=(1, 1, 1),
            out_indices=(1, 2),
        ),
        neck=dict(type="FPN", in_channels=[32, 64], out_channels=32, num_outs=2),
        bbox_head=dict(
            type="RetinaHead",
            num_classes=2,
            in_channels=32,
            feat_channels=32,
            stacked_convs=2,
            norm_cfg=dict(type="GN", num_groups=8),
            anchor_generator=dict(
                type="AnchorGenerator", scales=[1.6, 2.2], ratios=[0.45, 2.4], strides=[8, 16]
            ),
            loss_cls=dict(type="FocalLoss", use_sigmoid=True),
            loss_bbox=dict(type="L1Loss"),
        ),
        train_cfg=dict(
            assigner=dict(type="MaxIoUAssigner", pos_iou_thr=0.5, neg_iou_thr=0.4),
            sampler=dict(type="PseudoSampler"),
            allowed_border=-1,
            pos_weight=-1,
        ),
        test_cfg=dict(
            nms_pre=200, score_thr=0.05, nms=dict(type="nms", iou_threshold=0.5), max_per_img=20
        ),
    ),
    neck=dict(
        type="SAFMNeck", blocks=[dict(block, attention=False) for block in _base_.model.neck.blocks]
    ),
    instance_alignment=_base_.model.instance_alignment,
    train_norm=True,
    speed=_base_.model.speed,
)
# As new_config --model has it.
teacher = dict(quota=(0.5, 2.0), learn_boxes=True, align_early=False)
