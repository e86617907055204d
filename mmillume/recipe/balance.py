"""Giving the objects of rare classes more weight in the detection losses."""

import torch
from torch import Tensor, nn

from mmillume.ops.boxes import Boxes, class_members


class Balance(nn.Module):
    """The config's ``balance``.

    An object weighs ``(objects of the commonest class / objects of its class) ** power``, and at
    most ``limit``. The counts are those of the source images seen so far.
    """

    counts: Tensor

    def __init__(self, num_classes: int, power: float = 0.5, limit: float = 5.0) -> None:
        super().__init__()
        self.power, self.limit = power, limit
        # A head start, so that the first few images do not make any class look rare.
        self.register_buffer("counts", torch.full((num_classes,), 10.0))

    def count(self, truth: Boxes) -> None:
        self.counts.add_(class_members(truth.labels, len(self.counts)).sum(dim=1))

    def forward(self, labels: Boxes) -> Boxes:
        """Put each object's weight in its ``scores``."""
        weights = ((self.counts.max() / self.counts) ** self.power).clamp(max=self.limit)
        return labels._replace(scores=weights[labels.labels.clamp(min=0)])
