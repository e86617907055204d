"""What a training step does around the model: teaching, augmentation and weight averaging."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor

from mmillume.engine.average import WeightAverage
from mmillume.errors import UserError
from mmillume.models import AdaptiveModel, UDADetector
from mmillume.models.augment import Augment
from mmillume.models.batch import Batch
from mmillume.models.detector import PSEUDO
from mmillume.models.teacher import Teacher


class Recipe:
    """The config's ``augment``, ``average`` and ``teacher``; None leaves an ingredient out."""

    def __init__(
        self,
        model: AdaptiveModel,
        augment: dict | None = None,
        average: dict | None = None,
        teacher: dict | None = None,
    ) -> None:
        self.model = model
        self.augment = None if augment is None else Augment(**augment)
        self.average: WeightAverage[Any] | None = None
        self.teacher = None
        if average is not None:
            self.average = WeightAverage(model, **average)
        if teacher is not None:
            if average is None or not isinstance(model, UDADetector):
                raise UserError("A teacher is a detector's weight average: set average = dict().")
            self.teacher = Teacher(len(model.classes), **teacher).to(model.class_names.device)

    def teaches(self, progress: float) -> bool:
        """Whether the burn-in is over."""
        return self.teacher is not None and progress >= self.teacher.start

    def losses(self, batch: Batch, teach: bool) -> dict[str, Tensor]:
        """The scalars to log, with the one to minimise first, as "loss"."""
        model, counts = self.model, {}
        autocast = model.speed.autocast(batch.images.device)
        if teach:
            assert self.average is not None and self.teacher is not None
            target = slice(batch.num_source, None)
            with torch.no_grad(), autocast:  # the teacher sees the images as they are
                found = self.teacher.look(
                    self.average.model, batch.images[target], batch.sizes[target]
                )
            pseudo, per_class = self.teacher(found, batch.truth)
            batch = batch._replace(pseudo=pseudo)
            counts = {f"pseudo_labels/{name}": n for name, n in zip(model.classes, per_class)}
            counts["pseudo_labels"] = per_class.sum()
        if self.augment is not None:
            batch = self.augment(batch, model.data_preprocessor.mean, model.data_preprocessor.std)
        if not (teach or model.aligns):
            source = slice(batch.num_source)
            batch = batch._replace(images=batch.images[source], sizes=batch.sizes[source])
        with autocast:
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

    def state_dict(self) -> dict[str, dict]:
        """What a resume needs beyond the scored weights."""
        parts = {"student": self.average and self.model, "teacher": self.teacher}
        return {name: part.state_dict() for name, part in parts.items() if part is not None}

    def load_state_dict(self, state: dict[str, dict]) -> None:
        if state.keys() != self.state_dict().keys():
            raise UserError(
                "The checkpoint was trained with another `average` or `teacher`. Resume with its "
                "own config, or start a new run from its weights with load_from."
            )
        if self.average is not None:
            self.model.load_state_dict(state["student"])
        if self.teacher is not None:
            self.teacher.load_state_dict(state["teacher"])
