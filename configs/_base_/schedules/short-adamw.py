# short.py with AdamW, for ResNet-18, whose pretrained features SGD wears down in a short run.
# The multipliers give the backbone 4e-5 and the rest 4e-4, so one `lr` suits either optimiser.
_base_ = "./short.py"

optim_wrapper = dict(
    optimizer=dict(_delete_=True, type="AdamW", lr=0.004, weight_decay=0.05),
    paramwise_cfg=dict(custom_keys={"backbone": dict(lr_mult=0.01), "": dict(lr_mult=0.1)}),
)
