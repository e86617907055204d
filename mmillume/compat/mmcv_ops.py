"""mmcv's compiled operators, by way of torch and torchvision, for installs that have mmcv-lite.

Focal loss and deformable attention have a PyTorch form upstream, but only a CPU is sent to it.
"""

from collections.abc import Callable
from typing import Any, NoReturn

import torch
import torchvision
from torch import Tensor

_AVERAGE = 1  # mmcv's code for pool_mode="avg"


def operator(name: str) -> Callable[..., Any]:
    """Return the function ``mmcv._ext.<name>``; one that we lack raises when it is called."""
    if name.startswith("__"):
        raise AttributeError(name)
    return _STAND_INS.get(name, lambda *args, **kwargs: _missing(name))


def _missing(name: str) -> NoReturn:
    raise NotImplementedError(
        f"The operator {name} needs a compiled mmcv, which does not build with current torch. "
        "Choose a model or a setting that does without it."
    )


def _nms(boxes: Tensor, scores: Tensor, iou_threshold: float, offset: int) -> Tensor:
    boxes = boxes.float()
    if offset:
        boxes = torch.cat([boxes[:, :2], boxes[:, 2:] + offset], dim=1)
    # mmcv compares in float32, which decides an overlap that equals the threshold.
    threshold = torch.tensor(iou_threshold, dtype=torch.float32).item()
    return torchvision.ops.nms(boxes, scores.float(), threshold)


def _roi_align_forward(
    features: Tensor,
    rois: Tensor,
    output: Tensor,
    argmax_y: Tensor,
    argmax_x: Tensor,
    aligned_height: int,
    aligned_width: int,
    spatial_scale: float,
    sampling_ratio: int,
    pool_mode: int,
    aligned: bool,
) -> None:
    if pool_mode != _AVERAGE:
        _missing("roi_align with pool_mode='max'")
    dtype = torch.promote_types(features.dtype, torch.float32)
    size = (aligned_height, aligned_width)
    output.copy_(
        torch.ops.torchvision.roi_align(
            features.to(dtype), rois.to(dtype), spatial_scale, *size, sampling_ratio, aligned
        )
    )


def _roi_align_backward(
    grad_output: Tensor,
    rois: Tensor,
    argmax_y: Tensor,
    argmax_x: Tensor,
    grad_input: Tensor,
    **options: Any,
) -> None:
    dtype = torch.promote_types(grad_output.dtype, torch.float32)
    grad_input.copy_(
        torch.ops.torchvision._roi_align_backward(
            grad_output.to(dtype),
            rois.to(dtype),
            options["spatial_scale"],
            *grad_output.shape[2:],
            *grad_input.shape,
            options["sampling_ratio"],
            options["aligned"],
        )
    )


def _focal_loss(
    logits: Tensor, labels: Tensor, weight: Tensor, gamma: float, alpha: float
) -> Tensor:
    """The loss (N, C) for ``labels`` (N,), in which C is the background."""
    wanted = labels[:, None] == torch.arange(logits.shape[1], device=labels.device)
    loss = torchvision.ops.sigmoid_focal_loss(logits.float(), wanted.float(), alpha, gamma)
    return loss * weight[labels, None] if len(weight) else loss


def _focal_forward(
    logits: Tensor, labels: Tensor, weight: Tensor, output: Tensor, **options: float
) -> None:
    output.copy_(_focal_loss(logits, labels, weight, **options))


@torch.enable_grad()
def _focal_backward(
    logits: Tensor, labels: Tensor, weight: Tensor, gradient: Tensor, **options: float
) -> None:
    logits = logits.detach().requires_grad_()
    loss = _focal_loss(logits, labels, weight, **options)
    gradient.copy_(torch.autograd.grad(loss.sum(), logits)[0])


def _deformable_forward(
    value: Tensor, shapes: Tensor, starts: Tensor, places: Tensor, weights: Tensor, **options: int
) -> Tensor:
    from mmcv.ops.multi_scale_deform_attn import multi_scale_deformable_attn_pytorch  # imports us

    return multi_scale_deformable_attn_pytorch(value, shapes.tolist(), places, weights)


@torch.enable_grad()
def _deformable_backward(
    value: Tensor, shapes: Tensor, starts: Tensor, *tensors: Tensor, **options: int
) -> None:
    places, weights, output_gradient, *gradients = tensors
    inputs = [x.detach().requires_grad_() for x in (value, places, weights)]
    output = _deformable_forward(inputs[0], shapes, starts, *inputs[1:])
    for gradient, found in zip(gradients, torch.autograd.grad(output, inputs, output_gradient)):
        gradient.copy_(found)


_STAND_INS: dict[str, Callable[..., Any]] = {
    "ms_deform_attn_forward": _deformable_forward,
    "ms_deform_attn_backward": _deformable_backward,
    "sigmoid_focal_loss_forward": _focal_forward,
    "sigmoid_focal_loss_backward": _focal_backward,
    "nms": _nms,
    "roi_align_forward": _roi_align_forward,
    "roi_align_backward": _roi_align_backward,
}
