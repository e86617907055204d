"""Attention maps and transformed features, laid over source and target images."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import cv2
import matplotlib
import numpy as np
import torch
from PIL import Image
from torch import Tensor

from mmillume.analysis.charts import short
from mmillume.analysis.domains import Domain, to_input
from mmillume.datasets.drawing import grid, to_picture


@torch.no_grad()
def feature_maps(model: Any, image: np.ndarray) -> dict[str, np.ndarray]:
    """Maps (H, W) of a resized BGR ``image``, each enlarged to its size.

    Each SAFM block with attention gives three: the attention's output, the gate (the probability of
    the target domain) and the transformed features. The backbone's output comes last. Channels are
    reduced to their root mean square.
    """
    images, sizes = to_input(model, image)
    maps: dict[str, Tensor] = {}
    attended: list[Tensor] = []

    def keep_block(stage: str, block: Any, inputs: Any, outputs: tuple[Tensor, Tensor]) -> None:
        features, logits = outputs
        maps[f"{stage} attention"] = _rms(attended.pop()[0], -1)
        maps[f"{stage} domain gate"] = logits[0].sigmoid()
        maps[f"{stage} transformed features"] = _rms(features[0], 0)

    with ExitStack() as hooks:
        for stage, block in zip(model.neck.stages, model.neck.blocks):
            if block.attention is not None:
                hook = block.attention.register_forward_hook(lambda *a: attended.append(a[2]))
                hooks.enter_context(hook)
                hooks.enter_context(block.register_forward_hook(partial(keep_block, stage)))
        hook = model.backbone.register_forward_hook(
            lambda _, __, levels: maps.update({"backbone output": _rms(levels[-1][0], 0)})
        )
        hooks.enter_context(hook)
        model.features(images, sizes)
    padded, (height, width) = (images.shape[3], images.shape[2]), image.shape[:2]
    return {
        name: cv2.resize(values.cpu().numpy(), padded)[:height, :width]
        for name, values in maps.items()
    }


def attention_sheet(
    model: Any, domains: Sequence[Domain], count: int, seed: int, long_side: int = 260
) -> tuple[Image.Image, dict]:
    """A column of maps for ``count`` images of each domain, and the figures behind the colours."""
    tiles, maps, entries = [], [], []
    for domain in domains:
        for index in domain.shuffled(seed)[:count]:
            image, factors = domain.load(index)
            own, inside = feature_maps(model, image), None
            if domain.labelled:
                inside = _mask(np.asarray(domain.objects(index).boxes) * factors, image.shape[:2])
            figures = {name: _figures(values, inside) for name, values in own.items()}
            entries.append(
                {"domain": domain.name, "file": domain.dataset.path(index), "maps": figures}
            )
            tiles.append(to_picture(image, long_side))
            shown = dict(_for_display(*item) for item in own.items())
            maps.append({name: cv2.resize(shown[name], tiles[-1].size) for name in shown})
    # One scale for each row, so that the domains can be compared.
    scales = {
        name: np.quantile(np.concatenate([own[name] for own in maps], None), [0.01, 0.99]).tolist()
        for name in maps[0]
    }
    rows = [
        [overlay(tile, own[name], *scale) for tile, own in zip(tiles, maps)]
        for name, scale in scales.items()
    ]
    titles = [
        f"{entry['domain']}: {short(os.path.basename(entry['file']), 18)}" for entry in entries
    ]
    captions = [f"{name}, {low:.4g} to {high:.4g}" for name, (low, high) in scales.items()]
    sheet = grid([tiles, *rows], titles, ["image", *captions])
    return sheet, {"colour_scales": scales, "images": entries}


def overlay(picture: Image.Image, values: np.ndarray, low: float, high: float) -> Image.Image:
    """Colour a picture by ``values`` (H, W), from dark at ``low`` to yellow at ``high``."""
    heat = matplotlib.colormaps["inferno"]((values - low) / (high - low or 1), bytes=True)
    return Image.blend(picture.convert("L").convert("RGB"), Image.fromarray(heat[..., :3]), 0.7)


def _for_display(name: str, values: np.ndarray) -> tuple[str, np.ndarray]:
    """Attention differs far more between images than within one, which would hide its pattern."""
    if name.endswith(" attention"):
        return f"{name} ÷ its mean in the image", values / (values.mean() or 1)
    return name, values


def _rms(values: Tensor, channels: int) -> Tensor:
    return values.float().square().mean(channels).sqrt()


def _mask(boxes: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    inside = np.zeros(shape, bool)
    for x1, y1, x2, y2 in boxes.round().astype(int):
        inside[y1:y2, x1:x2] = True
    return inside


def _figures(values: np.ndarray, inside: np.ndarray | None) -> dict[str, float | None]:
    parts = {"mean": values, "on_objects": values[:0], "on_background": values[:0]}
    if inside is not None:
        parts |= {"on_objects": values[inside], "on_background": values[~inside]}
    means = {name: float(part.mean()) if part.size else None for name, part in parts.items()}
    return {"min": float(values.min()), "max": float(values.max()), **means}
