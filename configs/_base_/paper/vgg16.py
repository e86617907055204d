# VGG-16 as the paper trains and scores it.
_base_ = ["../models/vgg16.py", "../schedules/paper.py", "../runtime.py"]

model = dict(
    domain_weight=1.0,
    reversal=dict(strength=1.0),
    test_cfg=dict(rcnn=dict(score_thr=0.0, nms=dict(iou_threshold=0.3), max_per_img=100)),
)
optim_wrapper = dict(paramwise_cfg=dict(bias_lr_mult=2.0, bias_decay_mult=0.0))
