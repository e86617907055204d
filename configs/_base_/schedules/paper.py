# The paper's schedule for 1 + 1 images: 50,000 steps at 1e-3, then 20,000 at 1e-4.
# The warm-up and the clipping are not in the paper.
train_cfg = dict(type="UDATrainLoop", max_iters=70000)
optim_wrapper = dict(
    optimizer=dict(type="SGD", lr=1e-3, momentum=0.9, weight_decay=5e-4),
    clip_grad=dict(max_norm=10),
)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.01, end=100, by_epoch=False),
    dict(type="LateDropLR", share=5 / 7, gamma=0.1, by_epoch=False),
]
