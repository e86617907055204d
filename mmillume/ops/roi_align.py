"""RoIAlign (aligned, averaged) for a fixed number of boxes an image."""

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
import torchvision
from torch import Tensor

from mmillume.ops.boxes import area
from mmillume.ops.graphs import shapes_may_vary

# Above this many intermediate values, the matrix products cost more than they save.
_MAX_PRODUCT = 2**28
_CPU_CHUNK = 256  # a CPU lists the pixels of this many boxes at a time, to stay within its cache
_FAR_OUTSIDE = -1e6


def roi_align(features: Tensor, xyxy: Tensor, stride: float, size: int, samples: int) -> Tensor:
    """Pool boxes (N, R, 4), which lie within the map, from ``features`` (N, C, H, W).

    Returns (N * R, C, size, size). ``samples`` is the sampling ratio; 0 adapts it to the box.
    Bilinear sampling is separable, so on a GPU this is one matrix product over rows and one over
    columns: deterministic in the backward pass, and faster than sampling point by point.
    """
    if shapes_may_vary(features):
        return _gather([features], xyxy, xyxy.new_zeros(xyxy.shape[:2]), [stride], size, samples)
    images, channels, height, width = features.shape
    if images * xyxy.shape[1] * size * width * channels > _MAX_PRODUCT:
        return _sample_points(features, xyxy, stride, size, samples)
    corners = xyxy / stride - 0.5
    rows = _axis_weights(corners[..., 1], corners[..., 3], height, size, samples)
    columns = _axis_weights(corners[..., 0], corners[..., 2], width, size, samples)
    # Tensor cores want inner sizes that divide by 8.
    rows, columns = F.pad(rows, (0, -height % 8)), F.pad(columns, (0, -width % 8))
    pixels = F.pad(features.permute(0, 2, 3, 1), (0, 0, 0, -width % 8, 0, -height % 8)).flatten(2)
    strips = (rows.to(pixels.dtype).flatten(1, 2) @ pixels).view(*rows.shape[:3], -1, channels)
    return (columns.to(pixels.dtype)[:, :, None] @ strips).flatten(0, 1).permute(0, 3, 1, 2)


def pyramid_roi_align(
    levels: Sequence[Tensor],
    xyxy: Tensor,
    strides: Sequence[int],
    size: int,
    samples: int,
    finest_scale: float,
) -> Tensor:
    """As ``roi_align``, with each box pooled from the level that suits its size."""
    if len(strides) == 1:
        return roi_align(levels[0], xyxy, strides[0], size, samples)
    level = torch.log2(area(xyxy).sqrt() / finest_scale + 1e-6).floor().clamp(0, len(strides) - 1)
    if shapes_may_vary(xyxy):
        return _gather(levels[: len(strides)], xyxy, level, strides, size, samples)
    # Each level sees every box, but those of other levels are moved to where they pool zeros.
    pooled = [
        _sample_points(
            features, torch.where(level[..., None] == i, xyxy, _FAR_OUTSIDE), stride, size, samples
        )
        for i, (features, stride) in enumerate(zip(levels, strides))
    ]
    return sum(pooled[1:], pooled[0])


def _sample_places(
    start: Tensor, end: Tensor, length: Tensor | int, size: int, samples: int, most: int
) -> tuple[Tensor, Tensor]:
    """Where on an axis each of ``size`` bins samples, and with what share: (..., size, most)."""

    def steps(count: int) -> Tensor:
        return torch.arange(count, device=start.device, dtype=start.dtype)

    start, bin_size = start[..., None, None], ((end - start) / size)[..., None, None]
    count = torch.full_like(bin_size, samples) if samples else bin_size.ceil()
    spacing = count.clamp(min=1)
    points = start + steps(size)[:, None] * bin_size + (steps(most) + 0.5) * bin_size / spacing
    share = ((steps(most) < count) & (points >= -1) & (points <= length)) / spacing
    return points.clamp(min=0).clamp(max=length - 1), share


def _axis_weights(start: Tensor, end: Tensor, length: int, size: int, samples: int) -> Tensor:
    """How much each of ``length`` pixels adds to each of ``size`` bins: (N, R, size, length)."""
    points, share = _sample_places(start, end, length, size, samples, samples or length // size + 2)
    distance = (points[..., None] - torch.arange(length, device=start.device)).abs()
    return ((1 - distance).clamp(min=0) * share[..., None]).sum(dim=-2)


def _axis_taps(
    start: Tensor, end: Tensor, length: Tensor, size: int, samples: int
) -> tuple[Tensor, Tensor]:
    """As ``_axis_weights`` for K pixels a bin: their indices and weights, both (R, size, K)."""
    most = samples or max(1, math.ceil((end - start).max() / size))
    points, share = _sample_places(start, end, length[:, None, None], size, samples, most)
    first = points.amin(dim=-1, keepdim=True).floor()
    pixels = first + torch.arange(int(((points - first) * (share > 0)).max()) + 2)
    distance = (points[..., None] - pixels[:, :, None]).abs()
    return pixels.long(), ((1 - distance).clamp(min=0) * share[..., None]).sum(dim=-2)


def _gather(
    levels: Sequence[Tensor],
    xyxy: Tensor,
    level: Tensor,
    strides: Sequence[float],
    size: int,
    samples: int,
) -> Tensor:
    """Sum each bin's few pixels of non-zero weight, from each box's ``level`` (N, R) alone."""
    table = torch.cat([features.permute(0, 2, 3, 1).flatten(1, 2) for features in levels], dim=1)
    shapes = torch.tensor([features.shape[2:] for features in levels])
    cells, level = shapes.prod(dim=1), level.nan_to_num(0).long()
    origin = (cells.cumsum(0) - cells)[level] + torch.arange(len(xyxy))[:, None] * table.shape[1]
    corners = xyxy.nan_to_num(0, 0, 0) / torch.tensor(strides)[level, None] - 0.5
    corners, origin, shapes = corners.flatten(0, 1), origin.flatten(), shapes[level.flatten()]
    # Boxes of like size go together, so that few of the pixels listed have no weight.
    order = (corners[:, 2:] - corners[:, :2]).amax(dim=1).argsort(stable=True)
    bags = []
    for some in order.split(_CPU_CHUNK):
        (x1, y1, x2, y2), (height, width) = corners[some].unbind(1), shapes[some].unbind(1)
        y, row_weights = _axis_taps(y1, y2, height, size, samples)
        x, column_weights = _axis_taps(x1, x2, width, size, samples)
        y = origin[some, None, None] + y * width[:, None, None]
        # From here on: box, bin's row, bin's column, pixel's row, pixel's column.
        weights = row_weights[:, :, None, :, None] * column_weights[:, None, :, None, :]
        index = y[:, :, None, :, None] + x[:, None, :, None, :]
        used = weights.flatten().nonzero()[:, 0]
        counts = weights.flatten(3).count_nonzero(dim=3).flatten(1)
        bags.append((index.take(used), weights.take(used), counts))
    index, weights, counts = map(torch.cat, zip(*bags))
    # Back to the boxes' own order. The lists are far smaller than what is pooled from them.
    entries = torch.repeat_interleave(order, counts.sum(dim=1)).argsort(stable=True)
    counts = counts[order.argsort()].flatten()
    pooled = F.embedding_bag(
        index[entries],
        table.flatten(0, 1).to(weights.dtype),  # in bf16, the gradient's sums would be too coarse
        counts.cumsum(0) - counts,
        mode="sum",
        per_sample_weights=weights[entries],
    )
    pooled = pooled.view(-1, size * size, table.shape[2]).to(table.dtype)
    return _Transposed.apply(pooled).unflatten(2, (size, size))


class _Transposed(torch.autograd.Function):
    """``x.mT.contiguous()`` for (R, A, B). A CPU's channel shuffle does it six times as fast."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        count, rows, columns = x.shape
        channels_last = x.reshape(1, count, 1, rows * columns).permute(0, 3, 1, 2)
        shuffled = F.channel_shuffle(channels_last, rows)
        return shuffled.permute(0, 2, 3, 1).reshape(count, columns, rows)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return _Transposed.forward(ctx, gradient)


def _sample_points(
    features: Tensor, xyxy: Tensor, stride: float, size: int, samples: int
) -> Tensor:
    image = torch.arange(len(xyxy), device=xyxy.device, dtype=xyxy.dtype)[:, None, None]
    rois = torch.cat([image.expand(-1, xyxy.shape[1], 1), xyxy], dim=2).flatten(0, 1)
    planar = features.to(xyxy.dtype, memory_format=torch.contiguous_format)
    pooled = torchvision.ops.roi_align(planar, rois, size, 1 / stride, samples, aligned=True)
    return pooled.to(features.dtype)
