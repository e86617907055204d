# ILLUME++ around a stock MMDetection model. `new_config --model` adds the model and its rate.
_base_ = ["./datasets/folders.py", "./recipes/plus.py", "./runtime.py"]

model = dict(
    type="UDAStockDetector",
    classes=None,
    instance_alignment=dict(proposals=32, hidden=(256, 128)),
    domain_weight=1.0,
    reversal=dict(strength=0.1),
)
teacher = dict(zoom=None, align_early=False)  # stock models enlarge their images already

train_cfg = dict(type="UDATrainLoop", max_iters=2000)
optim_wrapper = dict(
    optimizer=dict(type="AdamW", lr=1e-4, weight_decay=0.05),
    clip_grad=dict(max_norm=10),
    paramwise_cfg=dict(
        bypass_duplicate=True,  # some heads share layers
        norm_decay_mult=0,
        bias_decay_mult=0,
        custom_keys=dict(
            backbone=dict(lr_mult=0.1),
            sampling_offsets=dict(lr_mult=0.1),
            discriminator=dict(lr_mult=4),
        ),
    ),
)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.1, end=20, by_epoch=False),
    dict(type="LateDropLR", share=5 / 7, gamma=0.1, by_epoch=False),
]
