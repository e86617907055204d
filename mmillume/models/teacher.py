"""Turning a teacher's detections on target images into labels for the student."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmillume.ops.boxes import EMPTY, UNSURE, Boxes

BINS = 50


class Teacher(nn.Module):
    """The config's ``teacher``."""

    histogram: Tensor

    def __init__(
        self,
        num_classes: int,
        start: float = 1 / 3,
        threshold: float = 0.8,
        unsure: float | None = None,
        adapt: str | None = None,
        floor: float = 0.3,
        learn_boxes: bool = False,
        weight: float = 1.0,
        zoom: float = 1.0,
    ) -> None:
        super().__init__()
        self.start, self.threshold, self.unsure = start, threshold, unsure
        self.adapt, self.floor, self.learn_boxes, self.weight = adapt, floor, learn_boxes, weight
        self.zoom = zoom
        self.register_buffer("histogram", torch.zeros(num_classes, BINS))
        self.register_buffer("prior", torch.zeros(num_classes))

    def look(self, model, images: Tensor, sizes: Tensor) -> Boxes:
        if self.zoom == 1:
            return model.detect(images, sizes)
        images = F.interpolate(images, scale_factor=self.zoom, mode="bilinear")
        images = F.pad(images, (0, -images.shape[3] % 32, 0, -images.shape[2] % 32))
        found = model.detect(images, (sizes * self.zoom).long())
        return found._replace(xyxy=found.xyxy / self.zoom)

    def thresholds(self) -> Tensor:
        edges = torch.arange(BINS, device=self.histogram.device) / BINS
        if not self.adapt:
            return torch.full_like(self.prior, self.threshold)
        above = self.histogram.flip(1).cumsum(1).flip(1)
        wanted = (self.histogram * (edges + 0.5 / BINS)).sum(1)
        if self.adapt == "prior":
            wanted = wanted.sum() * self.prior / self.prior.sum().clamp(min=1e-6)
        found = (above > wanted[:, None]).sum(1) / BINS
        return found.clamp(self.floor, self.threshold)

    def _members(self, labels: Tensor) -> Tensor:
        return (
            labels.flatten()[:, None] == torch.arange(len(self.prior), device=labels.device)
        ).float()

    def forward(self, found: Boxes, truth: Boxes) -> tuple[Boxes, Tensor]:
        """Labels made of the detections ``found``, and their number an image for each class."""
        bins = (found.scores * BINS).long().clamp(0, BINS - 1).flatten()
        seen = (
            self._members(found.labels).T
            @ (bins[:, None] == torch.arange(BINS, device=bins.device)).float()
        )
        self.histogram.lerp_(seen, 0.02)
        self.prior.lerp_(self._members(truth.labels).sum(0), 0.01)
        present = found.labels >= 0
        sure = present & (found.scores >= self.thresholds()[found.labels.clamp(min=0)])
        doubted = present & (found.scores >= (self.unsure or 2.0))
        labels = torch.where(sure, found.labels, torch.where(doubted, UNSURE, EMPTY))
        return found._replace(labels=labels), self._members(labels).sum(0) / len(labels)
