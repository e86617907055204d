"""RoIAlign (aligned, averaged) for a fixed number of boxes an image."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
import torchvision
from torch import Tensor

from mmillume.ops.boxes import area
from mmillume.ops.cpu_kernels import CPU_KERNELS

# Above this many intermediate values, the matrix products cost more than they save.
_MAX_PRODUCT = 2**28
_CPU_CHUNK = 2**20  # a CPU takes this many at a time, to stay within its cache
_FAR_OUTSIDE = -1e6


def roi_align(features: Tensor, xyxy: Tensor, stride: int, size: int, samples: int) -> Tensor:
    """Pool boxes (N, R, 4), which lie within the map, from ``features`` (N, C, H, W).

    Returns (N * R, C, size, size). ``samples`` is the sampling ratio; 0 adapts it to the box.
    Bilinear sampling is separable, so this is one matrix product over rows and one over columns:
    deterministic in the backward pass, and faster than sampling point by point.
    """
    images, channels, height, width = features.shape
    boxes = xyxy.shape[1]
    if images * boxes * size * width * channels > _MAX_PRODUCT:
        return _sample_points(features, xyxy, stride, size, samples)
    corners = xyxy / stride - 0.5
    rows = _axis_weights(corners[..., 1], corners[..., 3], height, size, samples)
    columns = _axis_weights(corners[..., 0], corners[..., 2], width, size, samples)
    if CPU_KERNELS.get():
        return _gather(features, rows, columns)
    # Tensor cores want inner sizes that divide by 8.
    rows, columns = F.pad(rows, (0, -height % 8)), F.pad(columns, (0, -width % 8))
    pixels = F.pad(features.permute(0, 2, 3, 1), (0, 0, 0, -width % 8, 0, -height % 8)).flatten(2)

    def pool(rows: Tensor, columns: Tensor) -> Tensor:
        strips = (rows.flatten(1, 2) @ pixels).view(*rows.shape[:3], -1, channels)
        return columns[:, :, None] @ strips

    at_once = (
        boxes if features.is_cuda else max(1, _CPU_CHUNK // (images * size * width * channels))
    )
    chunks = (weights.to(pixels.dtype).split(at_once, dim=1) for weights in (rows, columns))
    return torch.cat(list(map(pool, *chunks)), dim=1).flatten(0, 1).permute(0, 3, 1, 2)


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
    # Each level sees every box, but those of other levels are moved to where they pool zeros.
    pooled = [
        _sample_points(
            features, torch.where(level[..., None] == i, xyxy, _FAR_OUTSIDE), stride, size, samples
        )
        for i, (features, stride) in enumerate(zip(levels, strides))
    ]
    return sum(pooled[1:], pooled[0])


def _axis_weights(start: Tensor, end: Tensor, length: int, size: int, samples: int) -> Tensor:
    """How much each of ``length`` pixels adds to each of ``size`` bins: (N, R, size, length)."""

    def steps(count: int) -> Tensor:
        return torch.arange(count, device=start.device, dtype=start.dtype)

    start, bin_size = start[..., None, None], ((end - start) / size)[..., None, None]
    most = samples or length // size + 2
    count = torch.full_like(bin_size, samples) if samples else bin_size.ceil()
    spacing = count.clamp(min=1)
    points = start + steps(size)[:, None] * bin_size + (steps(most) + 0.5) * bin_size / spacing
    share = ((steps(most) < count) & (points >= -1) & (points <= length)) / spacing
    distance = (points.clamp(0, length - 1)[..., None] - steps(length)).abs()
    return ((1 - distance).clamp(min=0) * share[..., None]).sum(dim=-2)


def _gather(features: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """Sum each bin's few pixels of non-zero weight, given ``_axis_weights`` for both axes."""
    images, channels, height, width = features.shape
    (row_weights, y), (column_weights, x) = (
        weights.topk(max(1, int(weights.count_nonzero(dim=-1).max())))
        for weights in (rows, columns)
    )
    y = y + height * torch.arange(images).view(-1, 1, 1, 1)
    # From here on: image, box, bin's row, bin's column, pixel's row, pixel's column.
    weights = row_weights[:, :, :, None, :, None] * column_weights[:, :, None, :, None, :]
    index = width * y[:, :, :, None, :, None] + x[:, :, None, :, None, :]
    used, bag = weights.flatten().nonzero()[:, 0], weights.shape[-2:].numel()
    pooled = F.embedding_bag(
        index.flatten()[used],
        features.permute(0, 2, 3, 1).flatten(0, 2).contiguous(),
        offsets=torch.searchsorted(used, torch.arange(0, weights.numel(), bag)),
        mode="sum",
        per_sample_weights=weights.flatten()[used],
    )
    return pooled.view(-1, *weights.shape[2:4], channels).permute(0, 3, 1, 2)


def _sample_points(features: Tensor, xyxy: Tensor, stride: int, size: int, samples: int) -> Tensor:
    image = torch.arange(len(xyxy), device=xyxy.device, dtype=xyxy.dtype)[:, None, None]
    rois = torch.cat([image.expand(-1, xyxy.shape[1], 1), xyxy], dim=2).flatten(0, 1)
    planar = features.to(xyxy.dtype, memory_format=torch.contiguous_format)
    pooled = torchvision.ops.roi_align(planar, rois, size, 1 / stride, samples, aligned=True)
    return pooled.to(features.dtype)
