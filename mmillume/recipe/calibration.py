"""Turning a detector's scores into chances, by how often they are right on the source."""

import torch
from torch import Tensor, nn

from mmillume.ops.boxes import IGNORED, Boxes, area, class_members, intersection, same_object

_SPACING = 0.1  # between the logits at which a chance is kept
_WIDTH = 0.6  # a detection also counts, less, for logits this near to its own
_POOLED = 5  # a class starts from all classes' chance, as if from this many detections


class Calibration(nn.Module):
    """Each class's chance that a detection of a given score is right.

    Where nothing has been learnt, it is ``trust`` times the score.
    """

    logits: Tensor  # (B,)
    counts: Tensor  # (2, C, B) each class's detections near each logit: all, and the right ones
    images: Tensor  # how many were learnt from

    def __init__(self, num_classes: int, trust: float) -> None:
        super().__init__()
        self.trust = trust
        self.register_buffer("logits", torch.arange(-70, 71) * _SPACING, persistent=False)
        self.register_buffer("counts", torch.zeros(2, num_classes, len(self.logits)))
        self.register_buffer("images", torch.zeros(()))

    def learn(self, found: Boxes, truth: Boxes, keep: float = 1.0) -> None:
        """Count ``found`` against ``truth``, and ``keep`` this share of the earlier counts."""
        labels = truth.labels[..., None]
        fits = same_object(truth.xyxy, found.xyxy, 0.5) & (labels == found.labels[:, None])
        claims = torch.where(fits, found.scores[:, None], -1)
        right = (fits & (claims == claims.amax(dim=2, keepdim=True))).any(dim=1)
        inside = 2 * intersection(truth.xyxy, found.xyxy) > area(found.xyxy)[:, None]
        ignored = (inside & (labels == IGNORED)).any(dim=1)
        distance = (self._logit(found.scores).flatten()[:, None] - self.logits) / _WIDTH
        near = (1 - distance.abs()).clamp(min=0)
        counted = torch.stack([right | ~ignored, right]).flatten(1)[:, None]
        members = class_members(found.labels, self.counts.shape[1])
        self.counts.mul_(keep).add_((members * counted) @ near)
        self.images.add_(len(found.labels))

    def forward(self, found: Boxes) -> Boxes:
        """``found``, with chances for scores. Within a class, their order stays."""
        seen, right = self.counts
        pooled = (right.sum(dim=0) + self.trust * self.logits.sigmoid()) / (seen.sum(dim=0) + 1)
        chance = ((right + _POOLED * pooled) / (seen + _POOLED)).cummax(dim=1).values
        place = ((self._logit(found.scores) - self.logits[0]) / _SPACING).round().long()
        scores = chance[found.labels.clamp(min=0), place].lerp(found.scores, 0.01)
        return found._replace(scores=torch.where(found.labels >= 0, scores, 0))

    def _logit(self, scores: Tensor) -> Tensor:
        return scores.logit().clamp(self.logits[0], self.logits[-1])
