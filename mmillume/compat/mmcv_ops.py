"""mmcv's compiled NMS and RoIAlign, by way of torchvision, for installs that have mmcv-lite."""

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
        f"The mmcv operator {name} needs a compiled mmcv; mmillume stands in only for NMS and "
        "average RoIAlign. Run `pip uninstall mmcv-lite && mim install mmcv==2.1.0`."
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


_STAND_INS: dict[str, Callable[..., Any]] = {
    "nms": _nms,
    "roi_align_forward": _roi_align_forward,
    "roi_align_backward": _roi_align_backward,
}
