"""What a training step does around the model: teaching, augmentation and weight averaging."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from mmillume.errors import UserError
from mmillume.models import AdaptiveDetector, AdaptiveModel
from mmillume.models.base_detector import PSEUDO, is_box_loss
from mmillume.models.batch import Batch
from mmillume.models.calibration import Calibration
from mmillume.models.partner import Partner
from mmillume.ops.boxes import Boxes
from mmillume.recipe.augment import Augment
from mmillume.recipe.average import WeightAverage
from mmillume.recipe.balance import Balance
from mmillume.recipe.frozen import ImageNetInput, compute_dtype, frozen_features
from mmillume.recipe.referee import Referee
from mmillume.recipe.teacher import Teacher

_CALIBRATION_KEPT = 0.995  # at each step, since the teacher keeps changing


class Recipe:
    """The config's top-level ``KEYS``. None leaves one out, and the last needs a teacher."""

    KEYS = ("augment", "average", "balance", "teacher", "referee")

    def __init__(
        self,
        model: AdaptiveModel,
        augment: dict | None = None,
        average: dict | None = None,
        balance: dict | None = None,
        teacher: dict | None = None,
        referee: dict | None = None,
    ) -> None:
        self.model = model
        self.augment = None if augment is None else Augment(**augment)
        self.average: WeightAverage[Any] | None = None
        self.balance = self.teacher = self.calibration = self.referee = None
        self.frozen, self.partner = frozen_features(model), getattr(model, "partner", None)
        self._partner_useful: bool | None = None  # known once it has learnt; asking stalls a GPU
        self._as_imagenet = ImageNetInput(model.data_preprocessor)
        classes, device = len(model.classes), model.class_names.device
        if balance is not None:
            self.balance = Balance(classes, **balance).to(device)
        if average is not None:
            self.average = WeightAverage(model, **average)
        if teacher is None:
            return
        if average is None or not isinstance(model, AdaptiveDetector):
            raise UserError("A teacher is a detector's weight average: set average = dict().")
        self.teacher = Teacher(classes, **teacher).to(device)
        if not model.softmax_scores:  # no fixed threshold suits such scores
            self.calibration = Calibration(classes, trust=1).to(device)
        if referee is not None and classes > 1:
            self.referee = Referee(classes, device, compute_dtype(model), **referee)

    def teaches(self, progress: float) -> bool:
        """Whether the burn-in is over."""
        return self.teacher is not None and progress >= self.teacher.start

    def reads_target(self, teach: bool) -> bool:
        """Whether a step has any use for unlabelled images."""
        return teach or (self.model.aligns and (self.teacher is None or self.teacher.align_early))

    def prepare(self, batch: Batch, teach: bool) -> Batch:
        """The part of a step that no graph could replay. It comes before ``losses``."""
        if self.frozen is not None:
            batch = batch._replace(frozen=self.frozen(batch.images, batch.sizes))
        return batch if self.partner is None else self._ask_partner(self.partner, batch, teach)

    def _ask_partner(self, partner: Partner, batch: Batch, teach: bool) -> Batch:
        own, rest = slice(batch.num_source), slice(batch.num_source, None)
        if self._partner_useful is None:
            if partner.learning:
                partner.learn(batch.images[own], batch.sizes[own], batch.truth)
            else:
                self._partner_useful = partner.useful
        if not (teach and partner.teaches and self._partner_useful is not False):
            return batch
        with self.model.speed.autocast(batch.images.device):
            return batch._replace(queries=partner.look(batch.images[rest], batch.sizes[rest]))

    def losses(self, batch: Batch, teach: bool) -> dict[str, Tensor]:
        """The scalars to log, with the one to minimise first, as "loss"."""
        model, counts = self.model, {}
        if teach:
            assert self.teacher is not None
            pseudo, per_class = self.teacher(self._look(batch), batch.truth)
            batch = batch._replace(pseudo=pseudo)
            counts = {f"pseudo_labels/{name}": n for name, n in zip(model.classes, per_class)}
            counts["pseudo_labels"] = per_class.sum()
        elif self.referee is not None:
            own = slice(batch.num_source)
            self.referee.learn(self._as_imagenet(batch.images[own]), batch.sizes[own], batch.truth)
        if self.balance is not None:
            self.balance.count(batch.truth)
            weighted = batch.pseudo and self.balance(batch.pseudo)
            batch = batch._replace(truth=self.balance(batch.truth), pseudo=weighted)
        if self.augment is not None:
            batch = self.augment(batch, model.data_preprocessor.mean, model.data_preprocessor.std)
        with model.speed.autocast(batch.images.device), _given(model, batch, slice(None)):
            losses = model.batch_loss(batch)
        if self.teacher is not None:
            for name in [name for name in losses if name.startswith(PSEUDO) and "loss" in name]:
                if is_box_loss(name) and not self.teacher.teaches_boxes(batch.queries is not None):
                    del losses[name]
                else:
                    losses[name] = self.teacher.weight * losses[name]
        total = torch.stack([value for name, value in losses.items() if "loss" in name]).sum()
        return {"loss": total, **losses, **counts}

    @torch.no_grad()
    def _look(self, batch: Batch) -> Boxes:
        """The detections that labels are made of, in the target images as they are."""
        assert self.average is not None and self.teacher is not None
        # To calibrate, the teacher also looks at the last labelled image.
        seen = slice(batch.num_source - (self.calibration is not None), None)
        model, images = self.average.model, batch.images[seen]
        with model.speed.autocast(images.device), _given(model, batch, seen):
            found = self.teacher.look(model, images, batch.sizes[seen])
        if self.calibration is not None:
            truth = batch.truth.images(slice(-1, None))
            self.calibration.learn(found.images(slice(1)), truth, _CALIBRATION_KEPT)
            found = self.calibration(found.images(slice(1, None)))
        if self.referee is not None:
            rest = slice(batch.num_source, None)
            found = self.referee(self._as_imagenet(batch.images[rest]), batch.sizes[rest], found)
        if self.partner is not None and batch.queries is not None:
            hints = self.partner.read(batch.queries)
            found = self.partner.join(found, hints, found.labels.shape[1])
        return found

    def scored_weights(self) -> AbstractContextManager:
        """Within the block, the model holds the weights that are scored and saved."""
        return nullcontext() if self.average is None else self.average.applied()

    def finish(self) -> None:
        """Leave the scored weights in the model for good."""
        if self.average is not None:
            self.model.load_state_dict(self.average.model.state_dict())

    def _counters(self) -> dict[str, nn.Module]:
        names = ("teacher", "balance", "calibration", "referee")
        return {name: part for name in names if (part := getattr(self, name)) is not None}

    def statistics(self) -> list[Tensor]:
        """The running counts that the ranks share."""
        counts = [x for part in self._counters().values() for x in part.state_dict().values()]
        return counts + (self.partner.statistics() if self.partner else [])

    def _stateful(self) -> dict[str, nn.Module]:
        return self._counters() | ({} if self.average is None else {"student": self.model})

    def state_dict(self) -> dict[str, dict]:
        """What a resume needs beyond the scored weights."""
        return {name: part.state_dict() for name, part in self._stateful().items()}

    def load_state_dict(self, state: dict[str, dict]) -> None:
        """A teacher and its helpers may come or go, so that runs can share a burn-in."""
        own = self._stateful()
        taught = "teacher" in state and state["teacher"]["above"].any()
        if {"student", "balance", *["teacher"] * bool(taught)} & (state.keys() ^ own.keys()):
            raise UserError(
                "The checkpoint was trained with another `average`, `teacher` or `balance`. Resume "
                "with its own config, or start a new run from its weights with load_from."
            )
        for name in own.keys() & state.keys():
            own[name].load_state_dict(state[name])


def _given(model: Any, batch: Batch, images: slice) -> AbstractContextManager:
    """Within the block, ``model`` takes the frozen features of these ``images`` from ``batch``."""
    return nullcontext() if batch.frozen is None else model.backbone.given(batch.frozen[images])
