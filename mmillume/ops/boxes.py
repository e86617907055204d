"""Boxes padded to a fixed number an image, and the arithmetic on them.

Boxes are ``x1, y1, x2, y2`` in pixels of the network's input. Sizes are ``height, width``.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

# Labels below zero mark slots that hold no object.
EMPTY = -1  # padding
IGNORED = -2  # a crowd or difficult region: candidates inside it are left out of the loss
UNSURE = -3  # perhaps an object: candidates that match it are not taught as background


class Boxes(NamedTuple):
    """Labels, proposals or detections of N images, in G slots each."""

    xyxy: Tensor  # (N, G, 4) float
    labels: Tensor  # (N, G) long: a class, or one of the marks above
    scores: Tensor  # (N, G) float: a detection's confidence, or a label's weight in the losses

    def images(self, which: slice) -> "Boxes":
        """The boxes of some of the images."""
        return Boxes(*(field[which] for field in self))

    def first(self, count: int) -> "Boxes":
        """The first ``count`` slots of each image."""
        return Boxes(*(field[:, :count] for field in self))

    @staticmethod
    def pad(images: Sequence[tuple[Tensor, Tensor, Tensor]], slots: int) -> "Boxes":
        """Stack each image's ``(xyxy, labels, scores)``; none may have more than ``slots``."""
        shape, device = (len(images), slots), images[0][0].device
        padded = Boxes(
            torch.zeros(*shape, 4, device=device),
            torch.full(shape, EMPTY, device=device),
            torch.zeros(shape, device=device),
        )
        for index, fields in enumerate(images):
            for whole, part in zip(padded, fields):
                whole[index, : len(part)] = part
        return padded


def take(values: Tensor, index: Tensor) -> Tensor:
    """Pick rows ``index`` (N, K) of ``values`` (N, P) or (N, P, D), image by image."""
    if values.dim() == 3:
        index = index[..., None].expand(-1, -1, values.shape[2])
    return values.gather(1, index)


def class_members(labels: Tensor, num_classes: int) -> Tensor:
    """Whether each of ``labels`` is of each class, as (classes, labels) numbers."""
    return (torch.arange(num_classes, device=labels.device)[:, None] == labels.flatten()).float()


def area(xyxy: Tensor) -> Tensor:
    """The area of boxes (..., 4)."""
    return (xyxy[..., 2] - xyxy[..., 0]) * (xyxy[..., 3] - xyxy[..., 1])


def intersection(first: Tensor, second: Tensor) -> Tensor:
    """The area (N, G, P) shared by each of ``first`` (N, G, 4) and of ``second`` (N, P, 4)."""
    a, b = first[:, :, None].unbind(-1), second[:, None].unbind(-1)
    width = (torch.minimum(a[2], b[2]) - torch.maximum(a[0], b[0])).clamp(min=0)
    return width * (torch.minimum(a[3], b[3]) - torch.maximum(a[1], b[1])).clamp(min=0)


def same_object(first: Tensor, second: Tensor, iou: float = 0.7) -> Tensor:
    """Which pairs (N, G, P) of boxes overlap by more than ``iou``, and so show one object."""
    shared = intersection(first, second)
    return shared > iou * (area(first)[:, :, None] + area(second)[:, None] - shared)


def clip(xyxy: Tensor, sizes: Tensor) -> Tensor:
    """Clip boxes (N, P, 4) to their images' ``sizes`` (N, 2)."""
    return torch.minimum(xyxy.clamp(min=0), sizes.flip(1).repeat(1, 2)[:, None].to(xyxy.dtype))


def valid_pixels(sizes: Tensor, shape: Sequence[int], stride: int = 1) -> Tensor:
    """Which cells (N, H, W) of a map of this ``shape`` and ``stride`` lie on the image."""
    rows, columns = (
        torch.arange(length, device=sizes.device) * stride < sizes[:, axis, None]
        for axis, length in enumerate(shape)
    )
    return rows[:, :, None] & columns[:, None, :]


class DeltaCoder(nn.Module):
    """MMDetection's ``DeltaXYWHBBoxCoder``, batched, with its constants kept on the device."""

    MAX_LOG_RATIO = math.log(1000 / 16)
    means: Tensor
    stds: Tensor

    def __init__(self, means: Sequence[float], stds: Sequence[float]) -> None:
        super().__init__()
        self.register_buffer("means", torch.tensor(means, dtype=torch.float), persistent=False)
        self.register_buffer("stds", torch.tensor(stds, dtype=torch.float), persistent=False)

    def encode(self, priors: Tensor, boxes: Tensor) -> Tensor:
        """The deltas (..., 4) that move ``priors`` onto ``boxes``; finite for empty boxes too."""
        (prior_centre, prior_size), (centre, size) = _centre_size(priors), _centre_size(boxes)
        prior_size, size = prior_size.clamp(min=1e-3), size.clamp(min=1e-3)
        deltas = torch.cat([(centre - prior_centre) / prior_size, (size / prior_size).log()], -1)
        return (deltas - self.means) / self.stds

    def decode(self, priors: Tensor, deltas: Tensor) -> Tensor:
        """The boxes (..., 4) that ``deltas`` make of ``priors``."""
        deltas = deltas * self.stds + self.means
        centre, size = _centre_size(priors)
        centre = centre + size * deltas[..., :2]
        half = size * deltas[..., 2:].clamp(-self.MAX_LOG_RATIO, self.MAX_LOG_RATIO).exp() * 0.5
        return torch.cat([centre - half, centre + half], dim=-1)


def _centre_size(xyxy: Tensor) -> tuple[Tensor, Tensor]:
    return (xyxy[..., :2] + xyxy[..., 2:]) * 0.5, xyxy[..., 2:] - xyxy[..., :2]
