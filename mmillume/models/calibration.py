"""Turning a detector's scores into chances, by how often they are right on the source."""

import torch
from torch import Tensor, nn

from mmillume.ops.boxes import IGNORED, Boxes, area, class_members, intersection, same_object

_SPACING, _MOST = 0.1, 7  # a chance is kept at logits this far apart, up to this size
_WIDTH = 0.6  # a detection also counts, less, for logits this near to its own
_POOLED = 5  # a class starts from all classes' chance, as if from this many detections


class Calibration(nn.Module):
    """Each class's chance that a detection of a given score is right.

    Where nothing has been learnt, it is ``trust`` times the score.
    """

    logits: Tensor  # (B,)
    counts: Tensor  # (2, C, B) each class's detections near each logit: all, and the right ones
    chances: Tensor  # (C, B)

    def __init__(self, num_classes: int, trust: float) -> None:
        super().__init__()
        self.trust = trust
        self.register_buffer(
            "logits",
            torch.linspace(-_MOST, _MOST, round(2 * _MOST / _SPACING) + 1),
            persistent=False,
        )
        self.register_buffer("counts", torch.zeros(2, num_classes, len(self.logits)))
        self.register_buffer("chances", trust * self.logits.sigmoid().repeat(num_classes, 1))

    def learn(self, found: Boxes, truth: Boxes, keep: float = 1.0) -> None:
        """Count ``found`` against ``truth``, and ``keep`` this share of the earlier counts."""
        labels = truth.labels[..., None]
        fits = same_object(truth.xyxy, found.xyxy, 0.5) & (labels == found.labels[:, None])
        claims = torch.where(fits, found.scores[:, None], -1)
        right = (fits & (claims == claims.amax(dim=2, keepdim=True))).any(dim=1)
        inside = 2 * intersection(truth.xyxy, found.xyxy) > area(found.xyxy)[:, None]
        ignored = (inside & (labels == IGNORED)).any(dim=1)
        distance = (_logit(found.scores).flatten()[:, None] - self.logits) / _WIDTH
        near = (1 - distance.abs()).clamp(min=0)
        counted = torch.stack([right | ~ignored, right]).flatten(1)[:, None]
        members = class_members(found.labels, self.counts.shape[1])
        self.counts.mul_(keep).add_((members * counted) @ near)
        seen, right = self.counts
        pooled = (right.sum(dim=0) + self.trust * self.logits.sigmoid()) / (seen.sum(dim=0) + 1)
        self.chances.copy_(_rising((right + _POOLED * pooled) / (seen + _POOLED), seen + 1e-3))

    def likely_hits(self) -> Tensor:
        """How many of the right detections so far had scores that are right more often than not."""
        return (self.counts[1] * (self.chances > 0.5)).sum() * _SPACING / _WIDTH

    def forward(self, found: Boxes) -> Boxes:
        """``found``, with chances for scores. Within a class, their order stays."""
        place = ((_logit(found.scores) + _MOST) / _SPACING).round().long()
        scores = 0.99 * self.chances[found.labels.clamp(min=0), place] + 0.01 * found.scores
        return found._replace(scores=scores * (found.labels >= 0))


def _logit(scores: Tensor) -> Tensor:
    return scores.clamp(1e-6, 1 - 1e-6).logit().clamp(-_MOST, _MOST)


def _rising(values: Tensor, weights: Tensor) -> Tensor:
    """The nearest rows (C, B) to ``values`` that never fall: an isotonic regression."""
    ahead = weights.new_ones(weights.shape[1], weights.shape[1]).triu()
    sums, totals = ((x[:, None] * ahead).cumsum(dim=2) for x in (values * weights, weights))
    means = sums / totals.clamp(min=1e-9)  # (C, B, B) from each entry to each later one
    return (means.flip(2).cummin(dim=2).values.flip(2) * ahead).amax(dim=1)
