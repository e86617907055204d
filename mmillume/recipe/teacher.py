"""Turning a teacher's detections on target images into labels for the student."""

from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmillume.models import AdaptiveDetector
from mmillume.ops.boxes import EMPTY, UNSURE, Boxes, area, class_members, same_object
from mmillume.ops.graphs import shapes_may_vary
from mmillume.ops.nms import nms

_MEMORY = 30  # steps that the histogram of scores remembers
_MOST = 500  # detections an image; what follows compares each with each
_SMALL = 3  # an object is small if its side is under this many cells of the finest level


class Teacher(nn.Module):
    """The config's ``teacher``.

    A class that the shift hits hard never reaches a fixed threshold, so all of its objects would be
    taught as background. Each class's thresholds therefore sink until it has its ``quota``.

    Args:
        start: The share of the schedule before the first pseudo-label: the burn-in.
        threshold: Detections from this score up become labels.
        unsure: Those from this score up are at least not taught as background. None: they are.
        quota: The least labels, and the least unsure boxes, that a class gets, as multiples of
            its expected number: its share of the source's objects, applied to the number that the
            teacher finds. None keeps the thresholds fixed.
        ceiling: The most labels that a class gets, as such a multiple. The rest are unsure. Without
            it, a rare class's mistakes can breed more of them.
        floor: No label scores less, so a class that the target lacks is not made up.
        learn_boxes: Whether the student also learns the labels' coordinates. "partner": only where
            one has a part in them. A teacher's own would hand on its bias, which then grows.
        weight: The weight of the losses on pseudo-labels.
        zoom: Small objects are also looked for in the image enlarged by this factor, if the model
            has anchors for any.
        align_early: Whether the domains are aligned during the burn-in too. If not, that reads no
            target image, and is the same as the baseline's.
    """

    edges: Tensor  # (B,) scores, evenly spaced as logits
    above: Tensor  # (C, B) a running count of each class's detections at or above each edge
    prior: Tensor  # (C,) the source objects seen

    def __init__(
        self,
        num_classes: int,
        start: float = 1 / 3,
        threshold: float = 0.8,
        unsure: float | None = None,
        quota: tuple[float, float] | None = None,
        floor: float = 0.1,
        learn_boxes: bool | Literal["partner"] = False,
        weight: float = 1.0,
        zoom: float | None = None,
        align_early: bool = True,
        ceiling: float | None = None,
    ) -> None:
        super().__init__()
        self.start, self.threshold, self.unsure = start, threshold, unsure
        self.quota, self.floor, self.learn_boxes, self.weight = quota, floor, learn_boxes, weight
        self.zoom, self.align_early, self.ceiling = zoom, align_early, ceiling
        self.register_buffer("edges", torch.linspace(-5, 5, 101).sigmoid(), persistent=False)
        self.register_buffer("above", torch.zeros(num_classes, len(self.edges)))
        self.register_buffer("prior", torch.zeros(num_classes))

    def teaches_boxes(self, partnered: bool) -> bool:
        """Whether the labels' coordinates are learnt, given whether a partner helped with them."""
        return partnered if self.learn_boxes == "partner" else bool(self.learn_boxes)

    def look(self, model: AdaptiveDetector, images: Tensor, sizes: Tensor) -> Boxes:
        """What ``model`` detects in ``images``, with a closer look for small objects."""
        found = model.detect(images, sizes, not shapes_may_vary(images)).first(_MOST)
        small = _SMALL * model.finest_stride
        if self.zoom is None or model.smallest_anchor >= small:
            return found
        images = F.interpolate(images, scale_factor=self.zoom, mode="bilinear")
        divisor = model.data_preprocessor.pad_size_divisor
        images = F.pad(images, (0, -images.shape[3] % divisor, 0, -images.shape[2] % divisor))
        xyxy, labels, scores = model.detect(images, (sizes * self.zoom).long()).first(_MOST)
        xyxy = xyxy / self.zoom
        close = Boxes(xyxy, torch.where(area(xyxy) < small**2, labels, EMPTY), scores)
        both = Boxes(*(torch.cat(fields, dim=1) for fields in zip(found, close)))
        return nms(both, model.nms_iou, -1)

    def forward(self, found: Boxes, truth: Boxes) -> tuple[Boxes, Tensor]:
        """Labels made of the detections ``found``, and their number an image for each class."""
        found = found if self.quota is None else _best_class(found)
        self._count(found, truth)
        unsure = torch.inf if self.unsure is None else self.unsure
        limits = [torch.full_like(self.prior, x) for x in (self.threshold, unsure)]
        if self.quota is not None:
            limits[0] = self._score_for(self.quota[0]).clamp(min=self.floor).minimum(limits[0])
            if self.unsure is not None:
                limits[1] = self._score_for(self.quota[1]).minimum(limits[1])
        if self.ceiling is not None:
            limits = [self._score_for(self.ceiling).maximum(limits[0]), torch.minimum(*limits)]
        sure, doubted = (
            (found.labels >= 0) & (found.scores >= limit[found.labels.clamp(min=0)])
            for limit in limits
        )
        labels = torch.where(sure, found.labels, torch.where(doubted, UNSURE, EMPTY))
        per_class = class_members(labels, len(self.prior)).sum(1) / len(labels)
        return Boxes(found.xyxy, labels, torch.ones_like(found.scores)), per_class

    def _count(self, found: Boxes, truth: Boxes) -> None:
        reached = (found.scores.flatten()[:, None] >= self.edges).float()
        self.above.lerp_(class_members(found.labels, len(self.prior)) @ reached, 1 / _MEMORY)
        self.prior.add_(class_members(truth.labels, len(self.prior)).sum(1))

    def _score_for(self, multiple: float) -> Tensor:
        """The score (C,) that this ``multiple`` of each class's expected number reaches."""
        objects = self.above[:, len(self.edges) // 2].sum()  # those that score 0.5
        wanted = multiple * objects * self.prior / self.prior.sum().clamp(min=1)
        return torch.where(self.above < wanted[:, None], self.edges, 1).amin(1)


def _best_class(found: Boxes) -> Boxes:
    """Keep one class for each object, so that a low threshold cannot claim another's objects."""
    better = found.scores[:, None] > found.scores[:, :, None]
    beaten = (same_object(found.xyxy, found.xyxy) & better).any(dim=2)
    return found._replace(labels=torch.where(beaten, EMPTY, found.labels))
