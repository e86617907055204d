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
            valid = valid & ~_blocks(images, self.mask_block, self.mask * masked)
            batch = batch._replace(masked=masked.view(-1))
        return batch._replace(images=torch.where(valid, images, 0))

    def _move(self, batch: Batch) -> Batch:
        low, high = map(math.log, self.scale or (1, 1))
        zoom = _uniform(batch.images, low, high).exp().view(-1, 1)
        shift = torch.rand_like(batch.sizes, dtype=torch.float)
        return warp(batch, _chance(batch.images, self.flip).view(-1), zoom, shift)


def warp(batch: Batch, flip: Tensor, zoom: Tensor, shift: Tensor) -> Batch:
    """Flip (N,) and zoom (N, 1) each image within its own size, and move its boxes alike.

    ``shift`` (N, 2), from 0 to 1, places the crop of an enlarged image. Pixels beyond the new
    sizes are left undefined.
    """
    sizes = torch.minimum(batch.sizes, (batch.sizes * zoom).long().clamp(min=1))
    extent = batch.sizes.flip(1).float()  # x, y from here on
    # A point p goes to slope * p + offset.
    mirrored = torch.stack([flip, torch.zeros_like(flip)], dim=1)
    slope = torch.where(mirrored, -zoom, zoom)
    offset = mirrored * zoom * extent - shift * (extent * zoom - extent).clamp(min=0)

    axes = []
    for axis, length in enumerate(batch.images.shape[:1:-1]):
        centres = torch.arange(length, device=zoom.device) + 0.5
        origins = (centres - offset[:, axis, None]) / slope[:, axis, None]
        origins = torch.minimum(origins.clamp(min=0.5), extent[:, axis, None] - 0.5)
        axes.append(origins * (2 / length) - 1)
    grid = torch.stack(torch.broadcast_tensors(axes[0][:, None, :], axes[1][:, :, None]), dim=-1)
    images = F.grid_sample(batch.images, grid, align_corners=False)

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
    return batch._replace(images=images, sizes=sizes, truth=truth, pseudo=pseudo)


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
    kernel = (-0.5 * (taps / sigma).square()).softmax(dim=-1).expand(-1, 3, -1, -1)
    kernel = kernel.reshape(-1, 1, 1, len(taps))
    planes = F.pad(images.reshape(1, -1, *images.shape[2:]), (radius,) * 4, mode="replicate")
    for oriented in (kernel, kernel.transpose(2, 3)):
        planes = F.conv2d(planes, oriented, groups=len(kernel))
    return planes.view(images.shape)


def _blocks(images: Tensor, side: int, share: Tensor) -> Tensor:
    """A mask (N, 1, H, W) that holds about ``share`` (N, 1, 1, 1) of each image's blocks."""
    height, width = images.shape[2:]
    draws = torch.rand(len(images), 1, -(-height // side), -(-width // side), device=images.device)
    return F.interpolate(draws, scale_factor=float(side))[..., :height, :width] < share
