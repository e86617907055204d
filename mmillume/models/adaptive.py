"""What the detector and the classifier share: one backbone pass, alignment and strict loading."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from mmdet.registry import MODELS
from mmengine.model import BaseModel
from torch import Tensor, nn

from mmillume.errors import UserError
from mmillume.models.alignment import DomainDiscriminator, Reversal, Verdict
from mmillume.models.batch import Batch
from mmillume.models.class_rows import Rows, find_rows
from mmillume.models.pretrained import load_pretrained
from mmillume.models.safm import SAFMNeck
from mmillume.models.speed import Speed, kernel_problem
from mmillume.ops.boxes import valid_pixels
from mmillume.ops.devices import breaks_channels_last

TRAINING_ONLY = "instance_discriminator."  # the prefix of keys that a deployed model lacks


class AdaptiveModel(BaseModel):
    """A model that ``UDARunner`` can train.

    A subclass builds ``backbone``, ``neck`` and its heads, then calls ``set_up``, and implements
    ``batch_loss``. The data preprocessor is MMDetection's ``DetDataPreprocessor``.
    """

    backbone: nn.Module
    neck: SAFMNeck
    class_names: Tensor

    def set_up(
        self,
        classes: Sequence[str],
        instance_channels: int,
        instance_alignment: dict | None = None,
        domain_weight: float = 1.0,
        reversal: dict | None = None,
        pretrained_weights: str | None = None,
        speed: dict | None = None,
    ) -> None:
        """Add the parts that adapt. From ``instance_alignment`` on, these are config keys.

        Args:
            classes: The class names, in label order. They are stored with the weights.
            instance_channels: The width of the features that the instance discriminator reads.
            instance_alignment: ``DomainDiscriminator``'s arguments, and ``proposals``, the number
                of boxes an image that it sees. None leaves it out.
            domain_weight: λ, the weight of all domain losses.
            reversal: ``Reversal``'s arguments.
            pretrained_weights: A Hugging Face name or a file; None starts from random weights.
            speed: ``Speed``'s arguments.
        """
        self.neck.check(self.backbone)
        self.classes = tuple(classes)
        self.domain_weight = domain_weight
        self.reversal = Reversal(**(reversal or {}))
        self.pretrained_weights = pretrained_weights
        self.speed = Speed(**(speed or {}))
        if breaks_channels_last(self):
            self.speed = replace(self.speed, channels_last=False)
        self.instance_discriminator, self.aligned_proposals = None, 0
        if instance_alignment is not None:
            options = {"type": DomainDiscriminator, "hidden": (1024, 256), **instance_alignment}
            self.aligned_proposals = options.pop("proposals", 32)
            self.instance_discriminator = MODELS.build({"channels": instance_channels, **options})
        # In the state dict, because that is all that mmdet's tools show the model of a checkpoint.
        encoded = list(json.dumps(self.classes).encode())
        self.register_buffer("class_names", torch.tensor(encoded, dtype=torch.uint8))
        self.to(memory_format=self.speed.memory_format)

    def batch_loss(self, batch: Batch) -> dict[str, Tensor]:
        """Scalars to log; those with "loss" in their name are summed and minimised."""
        raise NotImplementedError

    def class_layers(self, count: int) -> nn.Module:
        """At least the layers that the classes shape, under their names, for ``count`` classes."""
        raise NotImplementedError

    def class_rows(self) -> dict[str, Rows]:
        """Where the classes lie in each entry of the state dict that they shape."""
        return find_rows(self.class_layers)

    def pretrained_parts(self) -> list[nn.Module]:
        """The modules that start from ImageNet weights."""
        return [self.backbone]

    def init_weights(self) -> None:
        super().init_weights()
        if self.pretrained_weights:
            load_pretrained(self.pretrained_parts(), self.pretrained_weights)

    def skip_pretrained(self) -> None:
        """Fetch no ImageNet weights in ``init_weights``: a checkpoint will overwrite them."""
        self.pretrained_weights = None

    @property
    def aligns(self) -> bool:
        """Whether any discriminator needs target images."""
        judges = bool(self.neck.blocks) or self.instance_discriminator is not None
        return judges and self.domain_weight != 0

    def aligns_in(self, batch: Batch) -> bool:
        """Whether the discriminators have work in ``batch``."""
        return self.aligns and (batch.num_source < len(batch.images) or batch.in_target is not None)

    def head_problem(self) -> str | None:
        """Why the heads run image by image, or None if they are batched."""
        return None

    def graph_problem(self) -> str | None:
        """Why this model cannot be replayed as a CUDA graph, or None if it can."""
        if not self.speed.graph:
            return "model.speed.graph is off"
        return kernel_problem(self.class_names.device) or self.head_problem()

    def normalise(self, pixels: Tensor, sizes: Tensor) -> Tensor:
        """Do to padded BGR bytes (N, 3, H, W) what the data preprocessor does to each image."""
        settings = self.data_preprocessor
        images = (pixels.flip(1) if settings._channel_conversion else pixels).float()
        valid = valid_pixels(sizes, pixels.shape[2:])[:, None]
        return torch.where(valid, (images - settings.mean) / settings.std, 0)

    def features(
        self, images: Tensor, sizes: Tensor, strength: Tensor | None = None
    ) -> tuple[tuple[Tensor, ...], list[Verdict]]:
        """Run the backbone through the neck; see ``SAFMNeck.forward``."""
        images = images.contiguous(memory_format=self.speed.memory_format)
        return self.neck(self.backbone, images, sizes, strength)

    def domain_losses(
        self, batch: Batch, verdicts: list[Verdict], instances: Tensor | None, valid: Any
    ) -> dict[str, Tensor]:
        """Each discriminator's loss and accuracy.

        ``instances`` (N, K, C), of which ``valid`` (N, K) count, go to the instance discriminator.
        """
        if not self.aligns_in(batch):
            return {}
        in_target = batch.in_target
        if in_target is None:
            order = torch.arange(len(batch.images), device=batch.images.device)
            in_target = order >= batch.num_source
        if (judge := self.instance_discriminator) is not None:
            logits = judge(instances, self.reversal.at(batch.progress))
            verdicts = [*verdicts, Verdict("instance", judge.loss, logits, valid)]
        results = {}
        for verdict in verdicts:
            counted = verdict.valid.flatten(1)
            if batch.masked is not None:
                counted = counted & ~batch.masked[:, None]
            loss, accuracy = verdict.loss(verdict.logits.flatten(1), counted, in_target)
            results[f"loss_{verdict.name}"] = self.domain_weight * loss
            results[f"acc_{verdict.name}"] = accuracy
        return results

    def check_classes(self, saved: Sequence[str]) -> None:
        """Refuse weights that were trained on other classes, or on these in another order."""
        if tuple(saved) != self.classes:
            raise UserError(
                f"The checkpoint's classes are {list(saved)}, but the config's are "
                f"{list(self.classes)}. Use the config that the checkpoint was trained with."
            )

    def _load_from_state_dict(self, state_dict: dict, prefix: str, *args: Any) -> None:
        # MMEngine only warns about weights that do not fit, and every loader passes through here.
        names = state_dict.setdefault(f"{prefix}class_names", self.class_names)
        self.check_classes(json.loads(bytes(names.tolist())))
        saved = {k.removeprefix(prefix): v for k, v in state_dict.items() if k.startswith(prefix)}
        own = self.state_dict()
        problems = [f"{key} is missing" for key in own if key not in saved]
        problems += [f"{key} has no place in the model" for key in saved if key not in own]
        problems += [
            f"{key} has the shape {tuple(saved[key].shape)}, not {tuple(value.shape)}"
            for key, value in own.items()
            if key in saved and saved[key].shape != value.shape
        ]
        problems = [problem for problem in problems if not problem.startswith(TRAINING_ONLY)]
        if problems:
            more = f"; and {len(problems) - 3} more" if len(problems) > 3 else ""
            raise UserError(
                f"The checkpoint does not fit the config's model: {'; '.join(problems[:3])}{more}. "
                "Use the config that the checkpoint was trained with."
            )
        super()._load_from_state_dict(state_dict, prefix, *args)
