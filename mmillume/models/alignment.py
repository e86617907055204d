"""Adversarial alignment: gradient reversal, the domain discriminators and their losses."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from mmdet.registry import MODELS
from torch import Tensor, nn

from mmillume.errors import UserError


class _Reverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, features: Tensor, strength: Tensor) -> Tensor:
        ctx.save_for_backward(strength)
        return features.view_as(features)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient * -ctx.saved_tensors[0], None


def reverse_gradient(features: Tensor, strength: Tensor) -> Tensor:
    """Return ``features`` unchanged, and multiply their gradient by ``-strength``."""
    return _Reverse.apply(features, strength)


class Reversal(NamedTuple):
    """The reversal's schedule: ``strength · tanh(ramp · progress)``, or constant with no ramp."""

    strength: float = 0.1
    ramp: float | None = 5.0

    def at(self, progress: Tensor) -> Tensor:
        if self.ramp is None:
            return torch.full_like(progress, self.strength)
        return self.strength * torch.tanh(self.ramp * progress)


@MODELS.register_module()
class DomainLoss(nn.Module):
    """A discriminator's loss. Source is 0 and target is 1, and each domain has half the weight."""

    KINDS = ("least_squares", "cross_entropy", "focal")

    def __init__(self, kind: str = "cross_entropy", gamma: float = 5.0, weight: float = 1.0):
        super().__init__()
        if kind not in self.KINDS:
            raise UserError(f"Unknown domain loss {kind!r}. Choose one of {self.KINDS}.")
        self.kind, self.gamma, self.weight = kind, gamma, weight

    def forward(self, logits: Tensor, valid: Tensor, in_target: Tensor) -> tuple[Tensor, Tensor]:
        """The loss and the accuracy (percent) over the ``valid`` ones of ``logits`` (N, ...).

        ``in_target`` (N,) is each image's domain.
        """
        in_target = in_target.view(-1, *[1] * (logits.dim() - 1))
        logits = torch.where(valid, logits.float(), 0)
        error = torch.where(in_target, -logits, logits)  # logit of the wrong domain
        if self.kind == "least_squares":
            losses = error.sigmoid().square()
        else:
            losses = F.softplus(error)
            if self.kind == "focal":
                losses = losses * error.sigmoid() ** self.gamma
        domains = [valid & ~in_target, valid & in_target]
        shares = torch.add(*(part / (2 * part.sum().clamp(min=1)) for part in domains))
        # One domain alone would only teach the discriminator to name it everywhere.
        weight = self.weight * (domains[0].any() & domains[1].any())
        accuracy = 100 * ((error < 0) * shares).sum() / shares.sum().clamp(min=0.5)
        return weight * (losses * shares).sum(), accuracy


@MODELS.register_module()
class DomainDiscriminator(nn.Module):
    """Tells the domain of each feature vector, be it a pixel's or an instance's.

    ``loss`` is one of ``DomainLoss.KINDS``, or a dict of ``DomainLoss`` arguments.
    """

    def __init__(self, channels: int, hidden: Sequence[int], loss: str | dict = "cross_entropy"):
        super().__init__()
        layers: list[nn.Module] = []
        for inputs, outputs in pairwise([channels, *hidden]):
            layers += [nn.Linear(inputs, outputs), nn.ReLU()]
        self.layers = nn.Sequential(*layers, nn.Linear(hidden[-1], 1))
        options = {"kind": loss} if isinstance(loss, str) else loss
        self.loss = MODELS.build({"type": DomainLoss, **options})

    def forward(self, features: Tensor, strength: Tensor | None = None) -> Tensor:
        """Logits (...) for ``features`` (..., C), behind a reversal of this ``strength``."""
        if strength is not None:
            features = reverse_gradient(features, strength)
        return self.layers(features)[..., 0]


class Verdict(NamedTuple):
    """What one discriminator made of a batch."""

    name: str
    loss: DomainLoss
    logits: Tensor  # (N, ...)
    valid: Tensor  # (N, ...) False for padding
