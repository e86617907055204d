# The demo's scenes and recipe around a small stock RTMDet.
_base_ = "./illume_retinanet_demo.py"

layers = dict(norm_cfg=dict(type="BN"), act_cfg=dict(type="SiLU"))
model = dict(
    detector=dict(
        _delete_=True,
        type="RTMDet",
        backbone=dict(type="CSPNeXt", deepen_factor=0.167, widen_factor=0.125, **layers),
        neck=dict(
            type="CSPNeXtPAFPN",
            in_channels=[32, 64, 128],
            out_channels=32,
            num_csp_blocks=1,
            **layers,
        ),
        bbox_head=dict(
            type="RTMDetSepBNHead",
            num_classes=2,
            in_channels=32,
            feat_channels=32,
            stacked_convs=1,
            with_objectness=False,
            exp_on_reg=True,
            anchor_generator=dict(type="MlvlPointGenerator", offset=0, strides=[8, 16, 32]),
            bbox_coder=dict(type="DistancePointBBoxCoder"),
            loss_cls=dict(type="QualityFocalLoss", use_sigmoid=True),
            loss_bbox=dict(type="GIoULoss", loss_weight=2.0),
            **layers,
        ),
        train_cfg=dict(
            assigner=dict(type="DynamicSoftLabelAssigner"), allowed_border=-1, pos_weight=-1
        ),
        test_cfg=_base_.model.detector.test_cfg,
    ),
    neck=dict(
        blocks=[
            dict(block, after=stage)
            for block, stage in zip(_base_.model.neck.blocks, ("stage1", "stage2"))
        ]
    ),
)
