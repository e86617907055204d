"""Augmentation of a whole batch on the device, with fixed shapes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from mmillume.models.batch import Batch
from mmillume.ops.boxes import EMPTY, UNSURE, Boxes, area, clip, valid_pixels

MIN_VISIBLE = 0.3  # an object cropped to less of its area is neither taught nor background


@dataclass(frozen=True)
class Augment:
    """The config's ``augment``. Each image gets its own random settings.

    Args:
        flip: The chance of a horizontal flip.
        scale: The range of the zoom. An enlarged image is cropped back to its size.
        restyle: The chance that a source image takes the colours of one of the target images.
        colour: The strength of the changes to brightness, contrast, saturation and hue.
        blur: The chance of a Gaussian blur.
        mask: The share of a target image's blocks that are blanked, once a teacher labels it.
        mask_chance: The chance that such an image is masked. The others serve for alignment.
        mask_block: The side of a block in pixels.
    """

    flip: float = 0.0
    scale: Sequence[float] | None = None
    restyle: float = 0.0
    colour: float = 0.0
    blur: float = 0.0
    mask: float = 0.0
    mask_chance: float = 0.5
    mask_block: int = 16

    def __call__(self, batch: Batch, mean: Tensor, std: Tensor) -> Batch:
        """Augment ``batch``, whose images were normalised with ``mean`` and ``std`` (3, 1, 1)."""
        if self.flip or self.scale:
            batch = self._move(batch)
        images = batch.images
        valid = valid_pixels(batch.sizes, images.shape[2:])[:, None]
        if self.restyle or self.colour:
            pixels = images * std + mean
            if self.restyle and batch.num_source < len(images):
                pixels = _restyle(pixels, valid, batch.num_source, self.restyle)
            if self.colour:
                pixels = _recolour(pixels, valid, self.colour)
            images = (pixels.clamp(0, 255) - mean) / std
        if self.blur:
            images = _blur(images, self.blur)
        if self.mask and batch.pseudo is not None:
            masked = _chance(images, self.mask_chance)
            masked[: batch.num_source] = False
            kept = ~_blocks(images, self.mask_block, self.mask * masked)
            valid, frozen = valid & kept, batch.frozen
            if frozen is not None:
                frozen = frozen * F.interpolate(kept.to(frozen.dtype), frozen.shape[2:])
            batch = batch._replace(masked=masked.view(-1), frozen=frozen)
        return batch._replace(images=torch.where(valid, images, 0))

    def _move(self, batch: Batch) -> Batch:
        low, high = map(math.log, self.scale or (1, 1))
        zoom = _uniform(batch.images, low, high).exp().view(-1, 1)
        shift = torch.rand_like(batch.sizes, dtype=torch.float)
        return warp(batch, _chance(batch.images, self.flip).view(-1), zoom, shift)


def warp(batch: Batch, flip: Tensor, zoom: Tensor, shift: Tensor) -> Batch:
    """Flip (N,) and zoom (N, 1) each image within its own size, and move its boxes and
    frozen features alike.

    ``shift`` (N, 2), from 0 to 1, places the crop of an enlarged image. Pixels beyond the new
    sizes are left undefined.
    """
    sizes = torch.minimum(batch.sizes, (batch.sizes * zoom).long().clamp(min=1))
    extent = batch.sizes.flip(1).float()  # x, y from here on
    # A point p goes to slope * p + offset.
    mirrored = torch.stack([flip, torch.zeros_like(flip)], dim=1)
    slope = torch.where(mirrored, -zoom, zoom)
    offset = mirrored * zoom * extent - shift * (extent * zoom - extent).clamp(min=0)

    def origins(axis: int, cells: int) -> Tensor:
        """Where each of the ``cells`` that span an axis comes from (N, cells), in cells."""
        side = batch.images.shape[3 - axis] / cells
        centres = (torch.arange(cells, device=zoom.device) + 0.5) * side
        points = (centres - offset[:, axis, None]) / slope[:, axis, None]
        return torch.minimum(points, extent[:, axis, None] - side / 2).clamp(min=side / 2) / side

    x, y = (origins(a, n) * (2 / n) - 1 for a, n in enumerate(batch.images.shape[:1:-1]))
    grid = torch.stack(torch.broadcast_tensors(x[:, None, :], y[:, :, None]), dim=-1)
    images, frozen = F.grid_sample(batch.images, grid, align_corners=False), batch.frozen
    if frozen is not None:  # few cells and many channels, which two matrix products suit better
        columns, rows = (
            _bilinear(origins(a, n)).to(frozen.dtype) for a, n in enumerate(frozen.shape[:1:-1])
        )
        cells = frozen.permute(0, 2, 3, 1)
        frozen = (columns[:, None] @ (rows @ cells.flatten(2)).view(cells.shape)).permute(
            0, 3, 1, 2
        )

    def move(boxes: Boxes, span: slice) -> Boxes:
        corners = boxes.xyxy.unflatten(2, (2, 2)) * slope[span, None, None]
        corners = corners + offset[span, None, None]
        whole = torch.cat([corners.amin(dim=2), corners.amax(dim=2)], dim=2)
        xyxy = clip(whole, sizes[span])
        cropped = (boxes.labels >= 0) & (area(xyxy) < MIN_VISIBLE * area(whole))
        labels = torch.where(area(xyxy) > 0, torch.where(cropped, UNSURE, boxes.labels), EMPTY)
        return Boxes(xyxy, labels, boxes.scores)

    truth, pseudo = move(batch.truth, slice(batch.num_source)), batch.pseudo
    if pseudo is not None:
        pseudo = move(pseudo, slice(batch.num_source, None))
    return batch._replace(images=images, sizes=sizes, truth=truth, pseudo=pseudo, frozen=frozen)


def _bilinear(origins: Tensor) -> Tensor:
    """The weight (N, L, L) of each of L cells at each of ``origins`` (N, L)."""
    centres = torch.arange(origins.shape[1], device=origins.device) + 0.5
    return (1 - (origins[..., None] - centres).abs()).clamp(min=0)


def _uniform(images: Tensor, low: float, high: float) -> Tensor:
    return low + (high - low) * torch.rand(len(images), 1, 1, 1, device=images.device)


def _chance(images: Tensor, chance: float) -> Tensor:
    return _uniform(images, 0, 1) < chance


def _mean(pixels: Tensor, valid: Tensor) -> Tensor:
    return (pixels * valid).sum(dim=(2, 3), keepdim=True) / valid.sum(dim=(2, 3), keepdim=True)


def _restyle(pixels: Tensor, valid: Tensor, num_source: int, chance: float) -> Tensor:
    """Give source images the mean and spread, channel by channel, of target images."""
    centre = _mean(pixels, valid)
    spread = _mean((pixels - centre).square(), valid).sqrt() + 1
    source, own = pixels[:num_source], slice(num_source)
    donor = num_source + torch.arange(num_source, device=pixels.device) % (len(pixels) - num_source)
    restyled = (source - centre[own]) * (spread[donor] / spread[own]) + centre[donor]
    return torch.cat([torch.where(_chance(source, chance), restyled, source), pixels[num_source:]])


def _recolour(pixels: Tensor, valid: Tensor, strength: float) -> Tensor:
    def factor() -> Tensor:
        return _uniform(pixels, 1 - strength, 1 + strength)

    grey = pixels.mean(dim=1, keepdim=True)
    level, chroma = _mean(grey, valid), pixels - grey
    angle = _uniform(pixels, -strength, strength) * (math.pi / 2)
    across = (chroma.roll(1, dims=1) - chroma.roll(-1, dims=1)) / math.sqrt(3)
    chroma = (chroma * angle.cos() + across * angle.sin()) * factor()
    chroma = chroma * ~_chance(pixels, strength / 2)
    changed = (level + (grey - level + chroma) * factor()) * factor()
    return torch.where(_chance(pixels, 0.8), changed, pixels)


def _blur(images: Tensor, chance: float, radius: int = 3) -> Tensor:
    sigma = torch.where(_chance(images, chance), _uniform(images, 0.1, 1.5), 1e-3)
    taps = torch.arange(-radius, radius + 1, device=images.device)
    weights = (-0.5 * (taps / sigma).square()).softmax(dim=-1)
    weights = torch.where(weights > 1e-9, weights, 0).split(1, dim=-1)  # subnormal ones are slow
    blurred = F.pad(images, (radius,) * 4, mode="replicate")
    for axis in (2, 3):  # a CPU's grouped convolution takes five times as long
        shifted = blurred.unfold(axis, len(taps), 1).unbind(-1)
        blurred = shifted[0] * weights[0]
        for pixels, weight in zip(shifted[1:], weights[1:]):
            blurred.addcmul_(pixels, weight)
    return blurred


def _blocks(images: Tensor, side: int, share: Tensor) -> Tensor:
    """A mask (N, 1, H, W) that holds about ``share`` (N, 1, 1, 1) of each image's blocks."""
    height, width = images.shape[2:]
    draws = torch.rand(len(images), 1, -(-height // side), -(-width // side), device=images.device)
    return F.interpolate(draws, scale_factor=float(side))[..., :height, :width] < share
