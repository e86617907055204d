"""ILLUME's self-attention feature map (SAFM) block, and the neck that places it in a backbone."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from mmdet.registry import MODELS
from mmengine.model import BaseModule
from torch import Tensor, nn

from mmillume.errors import UserError
from mmillume.models.alignment import DomainDiscriminator, Verdict
from mmillume.models.layouts import LAYOUTS
from mmillume.ops.attention import attend, pool_keys
from mmillume.ops.boxes import valid_pixels
from mmillume.ops.devices import rms_norm


class SelfAttention(nn.Module):
    """Attention among a map's pixels. Its output starts at zero."""

    def __init__(self, channels: int, max_keys: int) -> None:
        super().__init__()
        self.max_keys = max_keys
        self.widths = [channels // 8, channels // 2]
        self.query = nn.Linear(channels, self.widths[0])
        self.key_value = nn.Linear(channels, sum(self.widths))
        self.output = nn.Linear(self.widths[1], channels)
        nn.init.zeros_(self.output.weight)
        nn.init.zeros_(self.output.bias)

    def forward(self, pixels: Tensor, valid: Tensor) -> Tensor:
        """Map ``pixels`` (N, H, W, C) to the same shape, attending to the ``valid`` (N, H, W)."""
        normalised = rms_norm(pixels, eps=1e-6)
        pooled, used = pool_keys(self.key_value(normalised), valid, self.max_keys)
        key, value = pooled.split(self.widths, dim=-1)
        attended = attend(self.query(normalised).flatten(1, 2), key, value, used)
        return self.output(attended).view(pixels.shape)


@MODELS.register_module()
class SAFM(nn.Module):
    """``f · (1 + tanh(attention(f) · sigmoid(D(f))))``, where D is a pixel discriminator.

    With ``attention=False`` only the discriminator remains, and the features pass unchanged.
    """

    def __init__(
        self,
        channels: int,
        attention: bool = True,
        loss: str | dict = "cross_entropy",
        hidden: Sequence[int] = (256, 128),
        max_keys: int = 12288,
    ) -> None:
        super().__init__()
        self.discriminator = DomainDiscriminator(channels, hidden, loss)
        self.attention = SelfAttention(channels, max_keys) if attention else None

    def forward(
        self, features: Tensor, valid: Tensor, strength: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """The new features (N, C, H, W) and the domain logits (N, H, W)."""
        pixels = features.permute(0, 2, 3, 1)
        logits = self.discriminator(pixels, strength)
        if self.attention is None:
            return features, logits
        # Detached, or the detection gradient would pass through the reversal.
        gate = logits.detach().sigmoid()[..., None]
        gain = torch.tanh(self.attention(pixels, valid) * gate)
        return torch.addcmul(pixels, pixels, gain).permute(0, 3, 1, 2), logits


@MODELS.register_module()
class SAFMNeck(BaseModule):
    """Runs a backbone with SAFM blocks after some of its stages, then an optional FPN.

    Args:
        blocks: For each block, ``after`` (the name of a module of the backbone), that module's
            ``layout`` if it is not "NCHW", and ``SAFM``'s arguments. The backbone's own code and
            parameter names stay as they are.
        fpn: The config of a neck that takes the backbone's outputs.
    """

    def __init__(self, blocks: Sequence[dict] = (), fpn: dict | None = None) -> None:
        super().__init__()
        options = [{"type": SAFM, **block} for block in blocks]
        self.stages: list[str] = [block.pop("after") for block in options]
        self.layouts: list[str] = [block.pop("layout", "NCHW") for block in options]
        if unknown := set(self.layouts) - LAYOUTS.keys():
            raise UserError(f"SAFMNeck: no layout {min(unknown)!r}. Choose from {list(LAYOUTS)}.")
        self.blocks = nn.ModuleList(map(MODELS.build, options))
        self.fpn = MODELS.build(fpn) if fpn else None

    def check(self, backbone: nn.Module) -> None:
        """Refuse a backbone that lacks one of the named stages."""
        if unknown := set(self.stages) - dict(backbone.named_modules()).keys():
            known = ", ".join(dict(backbone.named_children()))
            raise UserError(f"SAFMNeck: the backbone has no stage {min(unknown)!r}; it has {known}")

    def forward(
        self,
        backbone: nn.Module,
        images: Tensor,
        sizes: Tensor,
        strength: Tensor | None = None,
        run: Callable | None = None,
    ) -> tuple[tuple[Tensor, ...], list[Verdict]]:
        """The feature levels of ``images``, and each block's verdict on their pixels.

        ``sizes`` (N, 2) are the unpadded sizes, and ``strength`` is the gradient reversal's.
        ``run`` is called in the backbone's place, if a detector has its own way to the levels.
        """
        verdicts: list[Verdict] = []

        def insert(block: Any, layout: Any, stage: nn.Module, inputs: tuple, output: Tensor) -> Any:
            if block.attention is None and strength is None:
                return output
            features = layout.to_map(output, inputs)
            stride = round(int(images.shape[-1]) / int(features.shape[-1]))
            valid = valid_pixels(sizes, features.shape[2:], stride)
            features, logits = block(features, valid, strength)
            name = f"pixel{len(verdicts) + 1}"
            verdicts.append(Verdict(name, block.discriminator.loss, logits, valid))
            return output if block.attention is None else layout.from_map(features)

        with ExitStack() as hooks:
            for name, block, layout in zip(self.stages, self.blocks, self.layouts):
                hook = partial(insert, block, LAYOUTS[layout])
                hooks.enter_context(backbone.get_submodule(name).register_forward_hook(hook))
            levels = (run or backbone)(images)
        return tuple(levels if self.fpn is None else self.fpn(levels)), verdicts
