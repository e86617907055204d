"""What a training step does around the model: teaching, augmentation and weight averaging."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from mmillume.errors import UserError
from mmillume.models import AdaptiveModel, DinoResNet, UDADetector
from mmillume.models.batch import Batch
from mmillume.models.detector import PSEUDO
from mmillume.recipe.augment import Augment
from mmillume.recipe.average import WeightAverage
from mmillume.recipe.balance import Balance
from mmillume.recipe.frozen import FrozenFeatures
from mmillume.recipe.referee import Referee
from mmillume.recipe.teacher import Teacher


class Recipe:
    """The config's top-level ``KEYS``. None leaves one out, and a referee needs a teacher."""

    KEYS = ("augment", "average", "teacher", "balance", "referee")

    def __init__(
        self,
        model: AdaptiveModel,
        augment: dict | None = None,
        average: dict | None = None,
        teacher: dict | None = None,
        balance: dict | None = None,
        referee: dict | None = None,
    ) -> None:
        self.model = model
        self.augment = None if augment is None else Augment(**augment)
        self.average: WeightAverage[Any] | None = None
        self.teacher = self.balance = self.referee = None
        self.frozen = FrozenFeatures(model) if isinstance(model.backbone, DinoResNet) else None
        classes, device = len(model.classes), model.class_names.device
        if balance is not None:
            self.balance = Balance(classes, **balance).to(device)
        if average is not None:
            self.average = WeightAverage(model, **average)
        if teacher is not None:
            if average is None or not isinstance(model, UDADetector):
                raise UserError("A teacher is a detector's weight average: set average = dict().")
            self.teacher = Teacher(classes, **teacher).to(device)
            if referee is not None and classes > 1:
                dtype = torch.bfloat16 if model.speed.uses_bf16(device) else torch.float32
                self.referee = Referee(classes, device, dtype, **referee)

    def teaches(self, progress: float) -> bool:
        """Whether the burn-in is over."""
        return self.teacher is not None and progress >= self.teacher.start

    def prepare(self, batch: Batch, teach: bool) -> Batch:
        """The part of a step that no graph could replay. It comes before ``losses``."""
        early = self.model.aligns and (self.teacher is None or self.teacher.align_early)
        if not (teach or early):
            batch = batch.labelled()
        if self.frozen is not None:
            batch = batch._replace(frozen=self.frozen(batch.images, batch.sizes))
        return batch

    def losses(self, batch: Batch, teach: bool) -> dict[str, Tensor]:
        """The scalars to log, with the one to minimise first, as "loss"."""
        model, counts = self.model, {}
        autocast = model.speed.autocast(batch.images.device)
        if teach:
            assert self.average is not None and self.teacher is not None
            target = slice(batch.num_source, None)
            frozen = _given(self.average.model, batch, target)
            with torch.no_grad(), autocast, frozen:  # the teacher sees the images as they are
                found = self.teacher.look(
                    self.average.model, batch.images[target], batch.sizes[target]
                )
            if self.referee is not None:
                found = self.referee(batch.images[target], found)
            pseudo, per_class = self.teacher(found, batch.truth)
            batch = batch._replace(pseudo=pseudo)
            counts = {f"pseudo_labels/{name}": n for name, n in zip(model.classes, per_class)}
            counts["pseudo_labels"] = per_class.sum()
        elif self.referee is not None:
            self.referee.learn(batch.images[: batch.num_source], batch.truth)
        if self.balance is not None:
            self.balance.count(batch.truth)
            weighted = batch.pseudo and self.balance(batch.pseudo)
            batch = batch._replace(truth=self.balance(batch.truth), pseudo=weighted)
        if self.augment is not None:
            batch = self.augment(batch, model.data_preprocessor.mean, model.data_preprocessor.std)
        with autocast, _given(model, batch, slice(None)):
            losses = model.batch_loss(batch)
        if self.teacher is not None:
            for name in [name for name in losses if name.startswith(PSEUDO) and "loss" in name]:
                if "bbox" in name and not self.teacher.learn_boxes:
                    del losses[name]
                else:
                    losses[name] = self.teacher.weight * losses[name]
        total = torch.stack([value for name, value in losses.items() if "loss" in name]).sum()
        return {"loss": total, **losses, **counts}

    def scored_weights(self) -> AbstractContextManager:
        """Within the block, the model holds the weights that are scored and saved."""
        return nullcontext() if self.average is None else self.average.applied()

    def finish(self) -> None:
        """Leave the scored weights in the model for good."""
        if self.average is not None:
            self.model.load_state_dict(self.average.model.state_dict())

    def statistics(self) -> list[Tensor]:
        """The running counts that the ranks share."""
        parts = (part for part in (self.teacher, self.balance, self.referee) if part is not None)
        return [counts for part in parts for counts in part.state_dict().values()]

    def _stateful(self) -> dict[str, nn.Module]:
        student = None if self.average is None else self.model
        parts = {"student": student, "teacher": self.teacher, "balance": self.balance}
        return {name: part for name, part in parts.items() if part is not None}

    def state_dict(self) -> dict[str, dict]:
        """What a resume needs beyond the scored weights."""
        parts = self._stateful() | ({} if self.referee is None else {"referee": self.referee})
        return {name: part.state_dict() for name, part in parts.items()}

    def load_state_dict(self, state: dict[str, dict]) -> None:
        if state.keys() - {"referee"} != self._stateful().keys():
            raise UserError(
                "The checkpoint was trained with another `average`, `teacher` or `balance`. Resume "
                "with its own config, or start a new run from its weights with load_from."
            )
        for name, part in self._stateful().items():
            part.load_state_dict(state[name])
        if self.referee is not None and "referee" in state:  # one that knows no class abstains
            self.referee.load_state_dict(state["referee"])


def _given(model: Any, batch: Batch, images: slice) -> AbstractContextManager:
    """Within the block, ``model`` takes the frozen features of these ``images`` from ``batch``."""
    return nullcontext() if batch.frozen is None else model.backbone.given(batch.frozen[images])
