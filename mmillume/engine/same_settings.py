"""The settings that give weights their meaning, though they change no tensor's shape."""

import inspect
import json
from collections.abc import Iterator
from typing import Any

from mmdet.registry import MODELS, TASK_UTILS

from mmillume.errors import UserError

_PARTS = {
    "anchor_generator": None,  # all of their arguments
    "bbox_coder": ("type", "target_means", "target_stds"),
    "data_preprocessor": ("mean", "std", "bgr_to_rgb", "rgb_to_bgr"),
    "backbone": ("style",),
}
_NO_NORMALISATION = {"mean": (0, 0, 0), "std": (1, 1, 1)}


def check_settings(saved: dict, own: dict, origin: object) -> None:
    """Refuse weights from ``origin`` if its model had other anchors, box coding or input.

    ``saved`` and ``own`` are ``model`` configs. What one of them does not say is not compared.
    """
    theirs, ours = dict(_meanings(saved)), dict(_meanings(own))
    for key, value in ours.items():
        if key in theirs and _rounded(theirs[key]) != _rounded(value):
            raise UserError(
                f"{origin} was trained with {key}={theirs[key]}, but the config has {value}. "
                "Use the value that it was trained with."
            )


def _meanings(settings: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(settings, list | tuple):
        settings = dict(enumerate(settings))
    for key, value in settings.items() if isinstance(settings, dict) else ():
        if key in _PARTS and isinstance(value, dict):
            for name, item in (_defaults(value.get("type")) | value).items():
                if name in (_PARTS[key] or [name]) and name not in ("_scope_", "use_box_type"):
                    yield (
                        f"{path}{key}.{name}",
                        _NO_NORMALISATION.get(name) if item is None else item,
                    )
        else:
            yield from _meanings(value, path if key == "detector" else f"{path}{key}.")


def _defaults(kind: Any) -> dict[str, Any]:
    """The default arguments of a part that is registered already."""
    part = TASK_UTILS.module_dict.get(str(kind)) or MODELS.module_dict.get(str(kind))
    arguments = inspect.signature(part).parameters.values() if part else ()
    return {each.name: each.default for each in arguments if each.default is not each.empty}


def _rounded(value: Any) -> Any:
    """``value``, with tuples as lists, numbers to four places and no scope before a name."""
    if isinstance(value, str):
        return value.rpartition(".")[2]
    return json.loads(json.dumps(value, default=str), parse_float=lambda x: round(float(x), 4))
