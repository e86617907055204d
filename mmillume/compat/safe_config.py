"""Making a config from a stranger's file safe to build from.

MMEngine imports and calls any ``type`` that no registry holds, imports any ``_scope_``, and mmcv
evaluates the ``type`` of an NMS. A few registered parts run or unpickle files that they are given.
"""

import sys
from functools import partial
from importlib.util import find_spec
from typing import Any, NoReturn

import mmdet.registry
from mmengine import Config
from mmengine.config.config import RESERVED_KEYS
from mmengine.registry import FUNCTIONS, Registry

from mmillume.errors import UserError

_TYPE_KEYS = ("type", "resize_type", "conv_type")
# Where weights and files come from, and what is imported. A trained model needs none of them.
_DROPPED = {
    *("_base_", "_scope_", "custom_imports", "default_scope", "backend_args", "file_client_args"),
    *("init_cfg", "pretrained", "checkpoint_path", "teacher_ckpt"),
}
# Names that mmcv looks up among its operators, by the key that they stand under.
_OPERATORS = {
    "nms": ("nms", "soft_nms"),
    "roi_layer": ("RoIAlign", "SimpleRoIAlign", "RoIPool", "DeformRoIPoolPack"),
}
# Modules whose parts evaluate their arguments, or load code or pickles from a path or a hub.
_LOADERS = {
    *("kd_one_stage", "d2_wrapper", "tracking"),
    *("language_models", "atss_vlfusion_head", "text_transformers"),
}
# Other packages' datasets unpickle label files, and their metrics write wherever they are told.
_ONLY_OURS = ("dataset", "metric")


def safe_config(settings: dict, origin: object) -> Config:
    """``settings`` with only registered, harmless parts. ``origin`` is the file that messages name.

    Any other part of the model is an error at once. Elsewhere it is one only if it is built.
    """
    settings = {key: value for key, value in settings.items() if key not in RESERVED_KEYS}
    safe = _clean(settings, None, False, origin)
    return Config(
        safe | dict(custom_imports=dict(imports=["mmillume.plugin"]), default_scope="mmdet")
    )


def _clean(value: Any, key: Any, in_model: bool, origin: object) -> Any:
    if isinstance(value, list | tuple):
        # A list of pairs would become a dict, with a `type` that was never checked.
        if key == "pipeline" and not all(isinstance(step, dict) for step in value):
            _refuse("a pipeline step that is no dict", origin)
        for pair in value:
            match pair:
                case ["type" | "resize_type" | "conv_type" | "_scope_", name]:
                    _refuse(name, origin)
        return type(value)(_clean(item, key, in_model, origin) for item in value)
    if not isinstance(value, dict) or key == "rename":  # whose keys are class names
        return value
    if "type" in value and not all(str(name).isidentifier() for name in value):
        _refuse("a setting whose name is no word", origin)
    cleaned = {}
    for name, item in value.items():
        if name in _TYPE_KEYS and item is not None:
            cleaned[name] = _registered(item, key) or partial(_refuse, item, origin)
            if in_model and callable(cleaned[name]):
                _refuse(item, origin)
        elif name not in _DROPPED:
            cleaned[name] = _clean(item, name, in_model or name == "model", origin)
    return cleaned


def _registered(name: Any, key: Any) -> str | None:
    """The plain name of a harmless part that is registered already, or else None."""
    if name in _OPERATORS.get(key, ()):
        return name
    if not isinstance(name, str) or key in _OPERATORS:
        return None
    if name.startswith(("mmdet.", "mmillume.")):
        name = name.rpartition(".")[2]
    # If the registry that is asked lacks the name, MMEngine imports a module of that name.
    if not name.isidentifier() or name in sys.modules or find_spec(name):
        return None
    registries = [r for r in vars(mmdet.registry).values() if isinstance(r, Registry)]
    found = False
    for registry in (*registries, FUNCTIONS):
        registry.import_from_location()
        if part := registry.module_dict.get(name) or registry.root.module_dict.get(name):
            packages = part.__module__.split(".")
            if set(packages) & _LOADERS or (
                registry.name in _ONLY_OURS and packages[0] in ("mmdet", "mmengine")
            ):
                return None
            found = True
    return name if found else None


def _refuse(name: Any, origin: object, /, **arguments: Any) -> NoReturn:
    raise UserError(
        f"The config in {origin} asks for {name!r}, which is not built on a file's say-so. "
        "If you trust it, give the model's config file with --config."
    )
