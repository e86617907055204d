"""Feeding frozen networks, and computing DINOv2's features once for teacher and student."""

from typing import Any

import torch
from torch import Tensor

from mmillume.models import AdaptiveModel
from mmillume.models.fusion import BLOCK, DinoResNet
from mmillume.recipe.once import Once

IMAGENET = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)


def compute_dtype(model: AdaptiveModel) -> torch.dtype:
    """What ``model`` trains in on its device."""
    return torch.bfloat16 if model.speed.uses_bf16(model.class_names.device) else torch.float32


class ImageNetInput:
    """Turns images that a data preprocessor has normalised into ImageNet-normalised RGB."""

    def __init__(self, preprocessor: Any) -> None:
        self.reverse = not preprocessor._channel_conversion  # files are read as BGR
        own = (x.flip(0) if self.reverse else x for x in (preprocessor.mean, preprocessor.std))
        wanted = preprocessor.mean.new_tensor(IMAGENET).view(2, 3, 1, 1)
        mean, std = own
        self.shift, self.scale = (mean - wanted[0]) / wanted[1], std / wanted[1]

    def __call__(self, images: Tensor) -> Tensor:
        return torch.addcmul(self.shift, images.flip(1) if self.reverse else images, self.scale)


def frozen_features(model: AdaptiveModel) -> "FrozenFeatures | None":
    """Those of ``model``, if it has any. Its partner now looks at no image twice."""
    if partner := getattr(model, "partner", None):

        def queries(image: Tensor) -> Tensor:
            with model.speed.autocast(image.device):
                return partner.queries(image)

        settings = partner.side, compute_dtype(model), model.class_names.device.type
        partner.recall = Once(queries, partner.detr, settings, torch.float32)
    return FrozenFeatures(model) if isinstance(model.backbone, DinoResNet) else None


class FrozenFeatures:
    """Features of the images as they are. Augmentation moves them with the pixels.

    DINOv2 would be most of a step on a CPU, so there each image's features are kept on disk.
    """

    def __init__(self, model: AdaptiveModel) -> None:
        self.backbone: DinoResNet = model.get_submodule("backbone")
        self.speed, self.dtype = model.speed, compute_dtype(model)
        self.once = None
        if model.class_names.is_cpu:
            settings = self.backbone.taps, self.backbone.tokens
            self.once = Once(self._cells, self.backbone.dino, settings, self.dtype)
            # Scoring reads the cache too. A copy of the model shares a function, but no method.
            self.backbone.recall = lambda images: self._whole(images)

    def __call__(self, images: Tensor, sizes: Tensor) -> Tensor:
        """Features (N, C, h, w) that span the padded ``images``."""
        if self.once is None:
            return self._cells(images).permute(0, 3, 1, 2)
        return self.once.cells(images, sizes, BLOCK, self.backbone.grid(images))

    def _whole(self, images: Tensor) -> Tensor:
        return self(images, torch.tensor(images.shape[2:]).expand(len(images), 2)).float()

    def _cells(self, images: Tensor) -> Tensor:
        with self.speed.autocast(images.device):
            return self.backbone.frozen(images).permute(0, 2, 3, 1).to(self.dtype)
