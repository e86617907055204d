"""A running average of a model's weights: the teacher, and the model that is scored."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn


class WeightAverage[Model: nn.Module]:
    """The config's ``average``: ``span`` is the share of the schedule that it remembers."""

    def __init__(self, student: Model, span: float = 0.1) -> None:
        self.span = span
        frozen = {id(value): value for value in student.parameters() if not value.requires_grad}
        shared = {id(part): part for part in student.modules() if hasattr(part, "FROZEN")}
        self.model = copy.deepcopy(student, {**frozen, **shared}).requires_grad_(False)
        self.model.eval()
        own, theirs = (model.state_dict(keep_vars=True) for model in (self.model, student))
        # By tensor, not by key: a layer that is used several times has several keys.
        pairs = {id(v): (own[k].detach(), v.detach()) for k, v in theirs.items() if own[k] is not v}
        self._pairs = list(pairs.values())
        self._averaged, self._copied = self._split(floating=True), self._split(floating=False)

    def update(self, step: int, max_steps: int) -> None:
        """Follow the student; closely at first, so that the random start is soon forgotten."""
        rate = min(1.0, max(1 / (self.span * max_steps), 5 / (step + 5)))
        torch._foreach_lerp_(*self._averaged, rate)
        if self._copied[0]:
            torch._foreach_copy_(*self._copied)

    def _split(self, floating: bool) -> tuple[list[Tensor], list[Tensor]]:
        pairs = [pair for pair in self._pairs if pair[0].is_floating_point() == floating]
        return [mean for mean, _ in pairs], [value for _, value in pairs]

    def swap(self) -> None:
        """Exchange the student's values with the average's, in place, as graphs require."""
        for mean, value in self._pairs:
            held = mean.clone()
            mean.copy_(value)
            value.copy_(held)

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Within the block, the student holds the averaged weights."""
        self.swap()
        try:
            yield
        finally:
            self.swap()
