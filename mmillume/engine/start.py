"""Starting a run from a detector's weights. Resuming and testing are stricter, and elsewhere."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor

from mmillume.compat.config_data import parse_config
from mmillume.compat.stock_checkpoint import skipping_logs
from mmillume.datasets.text import fold
from mmillume.engine.checkpoints import read_checkpoint
from mmillume.engine.same_settings import check_settings
from mmillume.errors import UserError
from mmillume.models.adaptive import TRAINING_ONLY, AdaptiveModel
from mmillume.models.coco_detr import COCO_CLASSES, COCO_DETR, convert_detr, is_hub_detr
from mmillume.models.pretrained import read_weights

_BLOCK = re.compile(r"safm\.\d+\.")
_UNIMPORTANT = re.compile(r"^(class_names$|data_preprocessor\.)|num_batches_tracked$")


class Start(NamedTuple):
    """What a file of weights holds."""

    origin: str
    state: dict[str, Tensor]  # under a stock detector's names
    classes: tuple[str, ...] | None
    model: dict  # the settings that it was trained with, if it has them; never built


def read_start(source: str | Path) -> Start:
    """Read a stock checkpoint, one of ours, a run's folder or ``COCO_DETR``."""
    origin, meta = str(source), {}
    if origin == COCO_DETR or origin.endswith(".safetensors"):
        state = read_weights(origin, "weights")
    else:
        with skipping_logs():
            checkpoint = read_checkpoint(source)
        state, meta = checkpoint["state_dict"], checkpoint["meta"]
    if not isinstance(state, dict) or not all(isinstance(v, Tensor) for v in state.values()):
        raise UserError(f"{origin} is not an MMDetection checkpoint: it has no state_dict.")
    if is_hub_detr(state):
        return Start(origin, convert_detr(state), COCO_CLASSES, {})
    known = {key.lower(): value for key, value in (meta | meta.get("dataset_meta", {})).items()}
    names = known.get("classes")
    if ours := "class_names" in state:
        names = json.loads(bytes(state["class_names"].tolist()))
    try:
        settings = parse_config(meta.get("cfg") or meta.get("config") or "", origin)
    except UserError:  # a config of Python imports, which says nothing without being run
        settings = {}
    names = [names] if isinstance(names, str) else names
    return Start(
        origin,
        {_stock_name(k) if ours else k.removeprefix("module."): v for k, v in state.items()},
        tuple(map(str, names)) if isinstance(names, list | tuple) else None,
        settings.get("model", {}),
    )


def _stock_name(key: str) -> str:
    """What a stock detector calls this entry of one of our models."""
    for ours, stock in (("neck.blocks.", "safm."), ("neck.fpn.", "neck."), ("detector.", "")):
        if key.startswith(ours):
            return stock + key.removeprefix(ours)
    return key


def match_classes(old: Sequence[str] | None, new: Sequence[str]) -> dict[int, int]:
    """The label among the ``new`` classes of each of the ``old`` that has the same name."""
    places = {fold(name): label for label, name in enumerate(old or ())}
    return {places[fold(name)]: label for label, name in enumerate(new) if fold(name) in places}


def start_from(model: AdaptiveModel, source: str | Path | Start, settings: dict) -> str:
    """Load ``source`` into an initialised ``model``, which ``settings`` describe, and say how.

    Classes that the file does not name, and the parts that adapt, may stay as they are. Anything
    else that does not fit is an error.
    """
    start = source if isinstance(source, Start) else read_start(source)
    saved, own, rows = dict(start.state), model.state_dict(), model.class_rows()
    counts = {r.classes(len(saved[n])) for k, r in rows.items() if (n := _stock_name(k)) in saved}
    names = start.classes or getattr(model, "detector_classes", None)
    names = names if names and counts == {len(names)} else None
    labels, count = match_classes(names, model.classes), max(counts, default=0)
    # The gate of a block's attention is its discriminator, so the two belong together.
    gated = tuple({m[0] for k in saved if (m := _BLOCK.match(k)) and ".attention." in k})

    def optional(name: str) -> bool:
        adapts = name.startswith((TRAINING_ONLY, "safm.")) and not name.startswith(gated)
        return adapts or bool(_UNIMPORTANT.search(name))

    loaded, problems = {}, []
    # A partner learns anew, and either model may be without one.
    theirs = {key: saved.pop(key) for key in list(saved) if key.startswith("partner.")}
    for key, value in own.items():
        if key.startswith("partner."):
            loaded[key] = theirs.get(key, value) if key.startswith("partner.detr.") else value
            continue
        found = saved.pop(name := _stock_name(key), None)
        shape = (rows[key].size(count), *value.shape[1:]) if key in rows else tuple(value.shape)
        if found is not None and found.shape == shape and key != "class_names":
            loaded[key] = rows[key].move(found, value, labels) if key in rows else found
        elif not optional(name):
            problem = "is missing" if found is None else f"is {tuple(found.shape)}, not {shape}"
            problems.append(f"{name} {problem}")
    problems += [f"{name} has no place in the model" for name in saved if not optional(name)]
    if problems:
        more = f"; and {len(problems) - 3} more" if len(problems) > 3 else ""
        raise UserError(
            f"{start.origin} does not fit the model: {'; '.join(problems[:3])}{more}. Give "
            "new_config the config that it was trained with, as --model or --base."
        )
    check_settings(start.model, settings, start.origin)
    model.load_state_dict(own | loaded)
    if (partner := getattr(model, "partner", None)) and not theirs:
        partner.load_own_weights()
    kept = [model.classes[label] for label in sorted(labels.values())]
    return f"Starting from {start.origin}: {_describe(model.classes, kept, names)}."


def _describe(classes: Sequence[str], kept: list[str], names: Any) -> str:
    if names is None:
        return "it does not name its classes, so all start anew; everything else loaded"
    new = [name for name in classes if name not in kept]
    known = f"{len(kept)} of {len(classes)} classes keep their weights"
    known += f" ({_some(kept)})" if kept else ""
    return known + (f"; new: {_some(new)}" if new else "") + "; everything else loaded"


def _some(names: list[str]) -> str:
    return ", ".join(names[:8]) + (", ..." if len(names) > 8 else "")
