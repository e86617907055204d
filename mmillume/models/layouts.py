"""How backbones lay out their features, and finding the stages of one that we do not know."""

import math
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn


class Layout(NamedTuple):
    """From a module's output, given its inputs, to a map (N, C, H, W), and back."""

    to_map: Callable[[Tensor, tuple], Tensor]
    from_map: Callable[[Tensor], Tensor]


LAYOUTS = {
    "NCHW": Layout(lambda x, _: x, lambda x: x),
    "NHWC": Layout(lambda x, _: x.permute(0, 3, 1, 2), lambda x: x.permute(0, 2, 3, 1)),
    # (N, H * W, C), from a module whose second input is (H, W), as in Swin and PVT.
    "tokens": Layout(
        lambda x, inputs: x.transpose(1, 2).unflatten(2, tuple(inputs[1])),
        lambda x: x.flatten(2).transpose(1, 2),
    ),
}
_PROBE = (256, 384)  # not square, so that no side can pass for the channels


class Stage(NamedTuple):
    """The module of a backbone that ends its work at one stride."""

    name: str
    layout: str
    channels: int
    stride: int


def stride_of(side: int, cells: int) -> int:
    """The stride of a map with this many ``cells`` along an image's ``side``."""
    return 2 ** round(math.log2(side / cells))


@torch.no_grad()
def find_stages(backbone: nn.Module) -> list[Stage]:
    """For each stride, from the finest, the last of the outermost modules with weights."""
    calls: Counter[str] = Counter()
    seen: list[Stage] = []

    def note(name: str, module: nn.Module, inputs: tuple, output: Any) -> None:
        calls[name] += 1
        for layout in _possible_layouts(inputs, output):
            _, channels, height, width = LAYOUTS[layout].to_map(output, inputs).shape
            if height > 1 and height * _PROBE[1] == width * _PROBE[0]:
                seen.append(Stage(name, layout, channels, stride_of(_PROBE[1], width)))
                return

    with ExitStack() as hooks:
        for name, module in backbone.named_modules():
            if name and any(weight.dim() > 1 for weight in module.parameters()):
                hooks.enter_context(module.register_forward_hook(partial(note, name)))
        backbone(torch.zeros(1, 3, *_PROBE))
    once = [stage for stage in seen if calls[stage.name] == 1]
    best = {s.stride: s for s in sorted(once, key=_depth, reverse=True)}
    return [best[stride] for stride in sorted(best)]


def _depth(stage: Stage) -> int:
    """How deep a module is nested. A place in a list does not count."""
    return sum(not part.isdigit() for part in stage.name.split("."))


def _possible_layouts(inputs: tuple, output: Any) -> list[str]:
    if not isinstance(output, Tensor) or len(output) != 1:
        return []
    if output.dim() == 4:
        return ["NCHW", "NHWC"]
    shaped = output.dim() == 3 and len(inputs) > 1 and isinstance(inputs[1], tuple | list)
    return ["tokens"] if shaped and math.prod(inputs[1]) == output.shape[1] else []
