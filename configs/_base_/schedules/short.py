# For 4 + 4 images a step. Set train_cfg.max_iters alone: the drop in the rate, the teacher's start,
# the weight average and the checkpoints all follow it. Validation runs after the last step, and
# every train_cfg.val_interval steps if that is set.
train_cfg = dict(type="UDATrainLoop", max_iters=2000)
optim_wrapper = dict(
    optimizer=dict(type="SGD", lr=0.004, momentum=0.9, weight_decay=5e-4),
    clip_grad=dict(max_norm=10),
)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.01, end=100, by_epoch=False),
    dict(type="LateDropLR", share=5 / 7, gamma=0.1, by_epoch=False),
]
