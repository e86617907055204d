# For 2 + 2 images a step. The pretrained ResNet learns at a tenth of the rate of the new layers.
_base_ = "./short.py"

optim_wrapper = dict(
    optimizer=dict(_delete_=True, type="AdamW", lr=4e-4, weight_decay=0.05),
    paramwise_cfg=dict(
        custom_keys={"backbone": dict(lr_mult=0.1), "backbone.inject": dict(lr_mult=1.0)}
    ),
)
