"""A plain MMDetection checkpoint of an adapted detector, for the config that it came from."""

from pathlib import Path

import torch

from mmillume import __version__
from mmillume.datasets.drawing import make_palette
from mmillume.engine.start import match_classes
from mmillume.errors import UserError
from mmillume.inference.predictor import Predictor
from mmillume.models import UDAStockDetector
from mmillume.models.class_rows import class_count
from mmillume.paths import atomic_write

_NEVER = -1e4  # the bias of a class that is never detected; float16 holds it


def write_stock(trained: Predictor, path: Path) -> str:
    """Save the stock detector within ``trained``, and say what it loads with."""
    model = trained.model
    if not isinstance(model, UDAStockDetector):
        raise UserError(
            "--stock is for a model that came from new_config --model. This is one of mmillume's "
            "own, which has no stock config: export it without --stock."
        )
    if any(block.attention is not None for block in model.neck.blocks):
        raise UserError(
            "--stock cannot write this model: it was trained with SAFM's attention, for which the "
            "stock config has no layers. Export it without --stock, or train without attention."
        )
    written_for = class_count(model.settings)
    names, labels = _places(model, max(written_for, len(model.classes)))
    meta = {"classes": tuple(names), "palette": make_palette(len(names))}
    checkpoint = {
        "meta": {"dataset_meta": meta, "mmillume_version": __version__},
        "state_dict": _spread(model, len(names), labels),
    }
    with atomic_write(path) as partial:
        torch.save(checkpoint, partial)

    line = "It loads with your own config"
    if len(names) > written_for:
        line += f", once that has num_classes={len(names)}"
    if list(labels.values()) != list(range(len(names))):
        places = ", ".join(f"{names[label]} {label}" for label in sorted(labels.values()))
        line += f". Of its {len(names)} labels, it detects: {places}"
    size = trained.prepare
    return f"{line}. It was trained at scale=({size.long_side}, {size.short_side})."


def _places(model: UDAStockDetector, count: int) -> tuple[list[str], dict[int, int]]:
    """The ``count`` stock classes, and the label of each of ours: its namesake's, or a free one."""
    names = list(model.detector_classes or ())
    names += [f"unused {label}" for label in range(len(names), count)]
    labels = {ours: stock for stock, ours in match_classes(names, model.classes).items()}
    free = (label for label in range(count) if label not in labels.values())
    for ours, name in enumerate(model.classes):
        if ours not in labels:
            labels[ours] = next(free)
            names[labels[ours]] = name
    return names, dict(sorted(labels.items()))


def _spread(model: UDAStockDetector, count: int, labels: dict[int, int]) -> dict:
    """The detector's weights in heads for ``count`` classes, of which the others are silent."""
    state = model.detector.state_dict()  # with its versions, by which some heads rename old keys
    for key, rows in model.class_rows().items():
        value = state[name := key.removeprefix("detector.")]
        silent = _NEVER if name.endswith("bias") and rows.width == 1 else 0
        state[name] = rows.move(
            value, value.new_full((rows.size(count), *value.shape[1:]), silent), labels
        )
    for name, value in state.items():
        state[name] = value.cpu().contiguous()
    return state
