"""The settings for a user's own MMDetection model, and for any start from weights."""

import math
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from mmdet.registry import MODELS
from mmengine import Config, DefaultScope

from mmillume.configure.stock_model import StockModel, read_stock
from mmillume.configure.trial import refusing, try_a_step
from mmillume.engine.start import Start, match_classes, read_start, start_from
from mmillume.models.class_rows import class_count, with_classes
from mmillume.models.coco_detr import COCO_DETR, DETR_CONFIG
from mmillume.models.families import QueryBased
from mmillume.models.layouts import find_stages
from mmillume.paths import CONFIGS

BASE = "_base_/stock.py"
_SHORT_BURN_IN = 0.1
_COCO_DETR_SCALE = (800, 480)  # its least in training; no deployment depends on these weights
_BATCH_PIXELS = 1_300_000


class Derived(NamedTuple):
    base: str  # the config to inherit
    size: dict[str, Any]  # PrepareImage's arguments
    settings: dict[str, Any]  # by dotted key
    lines: list[str]  # for the user


def stock_config(
    model: str | Path | None,
    classes: Sequence[str],
    source: Any,
    target: Any,
    weights: str | None = None,
    attention: bool = False,
) -> Derived:
    """Adapt ``model``, a stock config, from ``weights``. Without it, they are ``COCO_DETR``.

    The model has made a training step by the time this returns, or else has been refused.
    """
    name = Path(model or DETR_CONFIG).name
    stock = read_stock(model or DETR_CONFIG)
    start = read_start(weights) if weights else None
    base = Config.fromfile(CONFIGS / BASE)
    with DefaultScope.overwrite_default_scope("mmdet"), torch.random.fork_rng([]), refusing(name):
        own = model_settings(stock, start, attention)
        whole = base.to_dict()["model"] | own | dict(classes=classes)
        built = MODELS.build(whole)
        lines = [start_from(built, start, whole)] if start else []
        try_a_step(built)

    long_side, short_side = _COCO_DETR_SCALE if weights == COCO_DETR else stock.scale
    size = dict(short_side=short_side, long_side=long_side, enlarge=True)
    settings = {f"model.{key}": value for key, value in own.items()}
    rate = 1e-4 if isinstance(built.family, QueryBased) else 2e-4 if start else 4e-4
    settings |= _schedule(source, target, size, rate, passes=2 if start else 12)
    if start:
        settings |= _starting(base, start.origin, start.classes or own["detector_classes"], classes)
    if stock.imports:
        settings["custom_imports.imports"] = ["mmillume.plugin", *stock.imports]
    stages = " and ".join(block["after"] for block in own["neck"]["blocks"]) or "no stage"
    lines.insert(0, f"{name}: a {built.family.NAME} detector, aligned after {stages}.")
    if not stock.keeps_ratio:
        lines.append("It trains at the images' own aspect ratio: deploy it with keep_ratio=True.")
    return Derived(f"mmillume::{BASE}", size, settings, lines)


def model_settings(stock: StockModel, start: Start | None, attention: bool) -> dict[str, Any]:
    """``UDAStockDetector``'s arguments, as far as they depend on the model."""
    detector, names = stock.detector, stock.classes
    if start and start.classes:  # they show what the user's deployment expects
        names = start.classes
        if class_count(detector) != len(names):
            detector = with_classes(detector, len(names), masks=True)
    settings: dict[str, Any] = dict(
        detector=with_classes(detector, class_count(detector)),
        detector_classes=names if names and len(names) == class_count(detector) else None,
        data_preprocessor=stock.preprocessor,
    )
    backbone = settings["detector"]["backbone"]
    first = backbone.get("init_cfg")
    url = first.get("checkpoint", "") if isinstance(first, dict) else ""
    if not start and (resnet := re.fullmatch(r"torchvision://(resnet\d+)", url)):
        settings["pretrained_weights"] = f"timm/{resnet[1]}.tv_in1k"  # the same weights
        del backbone["init_cfg"]
    settings["neck"] = dict(type="SAFMNeck", blocks=_blocks(backbone, attention))
    if stock.padding:
        settings["test_padding"] = stock.padding
    return settings if start else settings | dict(train_norm=True)


def _blocks(settings: dict, attention: bool) -> list[dict]:
    """SAFM blocks for the two finest stages that train, from a stride of 4 on."""
    backbone = MODELS.build(settings)
    backbone.train()  # where some freeze their first stages
    backbone.eval()
    stages = [
        stage
        for stage in find_stages(backbone)
        if stage.stride >= 4
        and any(p.requires_grad for p in backbone.get_submodule(stage.name).parameters())
    ]
    return [
        dict(after=stage.name, channels=stage.channels, attention=attention, loss=loss)
        | dict(hidden=(min(stage.channels, 128), min(stage.channels, 64)))
        | (dict(layout=stage.layout) if stage.layout != "NCHW" else {})
        | (dict(max_keys=1024) if attention else {})
        for stage, loss in zip(stages, ("least_squares", "cross_entropy"))
    ]


def _schedule(source: Any, target: Any, size: dict, rate: float, passes: int) -> dict[str, Any]:
    """The largest batch that fits, and about as many ``passes`` over the source.

    ``rate`` is AdamW's for eight source images a step.
    """
    sides = np.sort(np.concatenate([data.headers[:, :2] for data in (source, target)]))
    scales = ([size["short_side"], size["long_side"]] / sides).min(axis=1, keepdims=True)
    pixels, batch = np.median((sides * scales).prod(axis=1)), 8
    while batch > 2 and batch * pixels > _BATCH_PIXELS:
        batch //= 2
    steps = np.clip(passes * len(source) / (batch / 2), 1000, 20_000)
    return {
        "train_dataloader.batch_size": batch,
        "train_cfg.max_iters": round(steps / 500) * 500,
        "optim_wrapper.optimizer.lr": float(f"{rate * math.sqrt(batch / 16):.2g}"),
    }


def with_weights(
    base: Config, settings: dict[str, Any], weights: str, classes: Sequence[str]
) -> tuple[dict[str, Any], list[str]]:
    """Make one of our recipes, ``base`` with ``settings``, start from ``weights`` if they fit."""
    start = read_start(weights)
    anchors = (
        start.model.get("detector", start.model).get("rpn_head", {}).get("anchor_generator", {})
    )
    settings = settings | {
        f"model.rpn_head.anchor_generator.{key}": list(map(float, anchors[key]))
        for key in ("scales", "ratios")
        if anchors.get(key)
    }
    config = Config(base.to_dict())
    config.merge_from_dict({k: v for k, v in settings.items() if k.startswith("model.")})
    config.model.classes = tuple(classes)
    with DefaultScope.overwrite_default_scope("mmdet"), torch.random.fork_rng([]):
        line = start_from(MODELS.build(config.model), start, config.model)
    return settings | _starting(base, weights, start.classes, classes), [line]


def _starting(
    base: Config, weights: str, known: Sequence[str] | None, classes: Sequence[str]
) -> dict[str, Any]:
    """A start that knows every class can teach almost at once."""
    path = weights if weights == COCO_DETR else os.path.abspath(os.path.expanduser(weights))
    if base.get("teacher") is None or len(match_classes(known, classes)) < len(classes):
        return {"weights": path}
    return {"weights": path, "teacher.start": _SHORT_BURN_IN}
