"""Reading what matters from a user's own MMDetection config."""

import importlib
from pathlib import Path
from typing import Any, NamedTuple

from mmdet.registry import DATASETS
from mmengine import Config

from mmillume.datasets.labels.classes import nearest
from mmillume.errors import UserError
from mmillume.models.coco_detr import MMDET_CONFIGS

_TIMM = ("TIMMBackbone", "mmpretrain.TIMMBackbone", "mmcls.TIMMBackbone")
_USUAL_SCALE = (1333, 800)


class StockModel(NamedTuple):
    """A stock config's model, and how its test pipeline feeds it."""

    detector: dict
    preprocessor: dict
    classes: tuple[str, ...] | None
    imports: list[str]
    scale: tuple[int, int]  # the long and the short side
    keeps_ratio: bool
    padding: dict | None  # see UDAStockDetector's test_padding


def read_stock(name: str | Path) -> StockModel:
    """Read a config file, or the config of this name that MMDetection ships."""
    path = _find(name)
    try:
        config = _plain(Config.fromfile(path, import_custom_modules=False).to_dict())
    except Exception as error:  # it is the user's code
        raise UserError(f"Cannot read the config {path}: {error}") from error
    detector = config.get("model")
    if not isinstance(detector, dict) or not isinstance(detector.get("backbone"), dict):
        raise UserError(f"{name} cannot be adapted: its model is not a detector with a backbone.")
    if detector.get("type") in ("UDADetector", "UDAStockDetector", "UDAClassifier"):
        raise UserError(f"{name} is one of mmillume's own configs. --model takes a stock one.")
    imports = (config.get("custom_imports") or {}).get("imports", [])
    imports = [imports] if isinstance(imports, str) else list(imports)
    if detector["backbone"].get("type") in _TIMM:
        detector["backbone"]["type"] = "TimmBackbone"
        imports = [module for module in imports if not module.startswith(("mmpretrain", "mmcls"))]
    for module in imports:
        try:
            importlib.import_module(module)
        except ImportError as error:
            raise UserError(f"{name} needs {module}, which cannot be imported: {error}.") from None

    dataset = (config.get("test_dataloader") or {}).get("dataset", {})
    steps = {
        step["type"]: step for step in dataset.get("pipeline", config.get("test_pipeline", ()))
    }
    resize: dict = next((step for step in steps.values() if "scale" in step), {})
    scale = resize.get("scale", _USUAL_SCALE)
    short_side, long_side = sorted([scale] * 2 if isinstance(scale, int) else scale)
    preprocessor = detector.pop("data_preprocessor", None) or {}
    return StockModel(
        detector,
        _preprocessor(preprocessor, steps.get("Pad")),
        _class_names(dataset),
        imports,
        (long_side, short_side),
        resize.get("keep_ratio", not resize),
        _padding(steps.get("Pad")),
    )


def _find(name: str | Path) -> Path:
    path = Path(name).expanduser()
    if path.is_file():
        return path
    shipped = {file.stem: file for file in MMDET_CONFIGS.glob("*/*.py")}
    stem = path.name.removesuffix(".py")
    found = shipped.get(stem)
    if found is None or path.parent.name not in (
        "",
        found.parent.name,
        f"mmdet::{found.parent.name}",
    ):
        raise UserError(
            f"--model: {name} is neither a file nor a config that MMDetection ships. "
            f"Did you mean {nearest(stem, shipped)!r}?"
        )
    return found


def _plain(value: Any) -> Any:
    """Settings that can be written out. A config of Python imports holds classes, not names."""
    if isinstance(value, dict):
        plain = {k: _plain(v) for k, v in value.items() if (k, v) != ("_scope_", "mmdet")}
        if isinstance(kind := plain.get("type"), str) and kind.startswith(("mmdet.", "mmcv.")):
            plain["type"] = kind.rpartition(".")[2]
        return plain
    if isinstance(value, list | tuple | range):
        return (list if isinstance(value, list) else tuple)(map(_plain, value))
    return value.__name__ if isinstance(value, type) else value


def _preprocessor(stock: dict, pad: dict | None) -> dict:
    """The stock normalisation, without what it does to masks and to whole training batches."""
    kept = ("mean", "std", "bgr_to_rgb", "rgb_to_bgr", "pad_size_divisor", "pad_value")
    settings: dict = dict(type="DetDataPreprocessor", mean=[0.0] * 3, std=[1.0] * 3)
    settings |= {key: stock[key] for key in kept if stock.get(key) is not None}
    if pad is not None:
        divisor = pad.get("size_divisor") or 32
        settings["pad_size_divisor"] = max(divisor, stock.get("pad_size_divisor", 1))
    return settings


def _padding(pad: dict | None) -> dict | None:
    if pad is None or not (pad.get("size") or pad.get("pad_to_square")):
        return None
    value = pad.get("pad_val", 0)
    value = value.get("img", 0) if isinstance(value, dict) else value
    return dict(size=pad.get("size"), value=value[0] if isinstance(value, list | tuple) else value)


def _class_names(dataset: dict) -> tuple[str, ...] | None:
    kind = DATASETS.get(dataset["type"]) if "type" in dataset else None
    names = (getattr(kind, "METAINFO", {}) | (dataset.get("metainfo") or {})).get("classes")
    return (names,) if isinstance(names, str) else names and tuple(names)
