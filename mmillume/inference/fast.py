"""Faster detection on a CPU, at the price of bf16's rounding."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial

import torch
from mmcv.cnn import fuse_conv_bn
from mmdet.models.backbones import ResNet
from torch import nn

from mmillume.models import UDADetector


def accelerate(model: nn.Module) -> Callable[[], AbstractContextManager]:
    """Change an evaluating model for good, and return what makes the context to call it in.

    Another detector than ours is left as it is, so that it agrees with plain MMDetection.
    """
    device = next(model.parameters()).device
    if not (isinstance(model, UDADetector) and device.type == "cpu"):
        return nullcontext
    if isinstance(model.backbone, ResNet):  # where each norm directly follows its convolution
        fuse_conv_bn(model.backbone)
    if model.head_problem() or not model.speed.uses_bf16(device):
        return nullcontext
    for name, module in model.named_modules():  # once, where autocast would do it for every image
        exact = name.startswith("partner.") and not name.startswith("partner.detr.backbone.")
        if isinstance(module, nn.Conv2d | nn.Linear) and not exact:
            module.bfloat16().to(memory_format=model.speed.memory_format)
    return partial(torch.autocast, "cpu", torch.bfloat16)
