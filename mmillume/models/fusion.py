"""The default backbone: a frozen DINOv2 says what things are, and a ResNet where they end."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from mmdet.models.backbones import ResNet
from mmdet.registry import MODELS
from torch import Tensor, nn

from mmillume.models.dino import Dino, as_map

BLOCK = 32  # images are padded to a multiple of this


class _Inject(nn.Module):
    """Adds a linear map of DINOv2's features to one of the ResNet's levels."""

    def __init__(self, width: int, channels: int) -> None:
        super().__init__()
        self.linear = nn.Linear(width, channels)

    def forward(self, level: Tensor, tokens: Tensor) -> Tensor:
        mapped = self.linear(tokens).permute(0, 3, 1, 2)
        return level + F.interpolate(mapped, level.shape[2:], mode="bilinear").to(level.dtype)


@MODELS.register_module()
class DinoResNet(ResNet):
    """MMDetection's ResNet, with DINOv2's features added to each level that it returns.

    Args:
        dino: ``Dino``'s arguments.
        pretrained_weights: DINOv2's name on Hugging Face, or its file. It is read with the
            model's own ``pretrained_weights``, which are the ResNet's.
        taps: The features are those after these numbers of blocks.
        tokens: DINOv2's tokens for every 32 pixels of a side.
        resnet: ``ResNet``'s arguments.
    """

    def __init__(
        self,
        dino: dict | None = None,
        pretrained_weights: str = "timm/vit_small_patch14_dinov2.lvd142m",
        taps: Sequence[int] = (6, 9, 12),
        tokens: int = 2,
        **resnet: Any,
    ) -> None:
        super().__init__(**resnet)
        self.dino = Dino(**(dino or {})).requires_grad_(False)
        self.pretrained_weights = pretrained_weights
        self.taps, self.tokens = tuple(taps), tokens
        widths = [self.base_channels * self.block.expansion * 2**i for i in self.out_indices]
        self.inject = nn.ModuleList(_Inject(len(taps) * self.dino.width, w) for w in widths)
        layers = (name.rpartition(".")[0] for name in self.state_dict())
        self.imagenet_names = {n: [n] for n in layers if not n.startswith(("dino", "inject"))}
        self.recall: Callable[[Tensor], Tensor] | None = None  # a cache's stand-in for ``frozen``
        self._given: Tensor | None = None

    def load_own_weights(self) -> None:
        self.dino.load(self.pretrained_weights, "model.backbone.pretrained_weights")

    def grid(self, images: Tensor) -> list[int]:
        """The rows and columns of DINOv2's tokens for ``images``."""
        return [length // BLOCK * self.tokens for length in images.shape[2:]]

    @torch.no_grad()
    def frozen(self, images: Tensor) -> Tensor:
        """DINOv2's features (N, C, h, w) of ``images``. Training never changes them."""
        grid = self.grid(images)
        tokens, tapped = self.dino.embed(images, grid), []
        for start, stop in pairwise((0, *self.taps)):
            tokens = self.dino.run(tokens, start, stop)
            tapped.append(self.dino.vit.norm(tokens))
        return as_map(torch.cat(tapped, dim=2)[:, 1:], grid)

    @contextmanager
    def given(self, frozen: Tensor | None) -> Iterator[None]:
        """Within the block, use these features of the images rather than compute them."""
        self._given = frozen
        try:
            yield
        finally:
            self._given = None

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        frozen = self._given
        if frozen is None or list(frozen.shape[2:]) != self.grid(images):  # a zoomed second look
            frozen = (self.recall or self.frozen)(images)
        levels, tokens = super().forward(images), frozen.permute(0, 2, 3, 1)
        return tuple(inject(level, tokens) for inject, level in zip(self.inject, levels))
