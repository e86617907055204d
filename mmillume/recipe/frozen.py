"""The frozen DINOv2 features of a batch, computed once for the teacher and the student."""

import torch
import torch.nn.functional as F
from torch import Tensor

from mmillume.models import AdaptiveModel
from mmillume.models.fusion import BLOCK
from mmillume.recipe.once import Once


class FrozenFeatures:
    """Features of the images as they are. Augmentation moves them with the pixels.

    DINOv2 would be most of a step on a CPU, so there each image's features are kept on disk.
    """

    def __init__(self, model: AdaptiveModel) -> None:
        self.backbone, self.speed, device = model.backbone, model.speed, model.class_names.device
        self.dtype = torch.bfloat16 if self.speed.uses_bf16(device) else torch.float32
        self.once = None
        if device.type == "cpu":
            settings = self.backbone.taps, self.backbone.tokens, self.backbone.tuned
            self.once = Once(self._cells, self.backbone.dino, settings, self.dtype)

    def __call__(self, images: Tensor, sizes: Tensor) -> Tensor:
        """Features (N, C, h, w) that span the padded ``images``."""
        if self.once is None:
            return self._cells(images).permute(0, 3, 1, 2)
        rows, columns = (length // BLOCK * self.backbone.tokens for length in images.shape[2:])
        parts = []
        for image, (height, width) in zip(images, (sizes + -sizes % BLOCK).tolist()):
            cells = self.once(image[None, :, :height, :width])
            parts.append(
                F.pad(cells, (0, 0, 0, columns - cells.shape[2], 0, rows - cells.shape[1]))
            )
        return torch.cat(parts).permute(0, 3, 1, 2)

    def _cells(self, images: Tensor) -> Tensor:
        with self.speed.autocast(images.device):
            return self.backbone.frozen(images).permute(0, 2, 3, 1).to(self.dtype)
