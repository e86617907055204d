"""The runs behind docs/results.md: their setting, the pairs of domains and the variants."""

from typing import Any, NamedTuple


class Pair(NamedTuple):
    """All that differs between pairs: the schedule's length, and the anchors' sides in pixels."""

    steps: dict[str, int]  # for each model
    anchors: tuple[int, ...]


class Variant(NamedTuple):
    """A shipped recipe, and changes to it."""

    recipe: str
    options: dict[str, Any] = {}  # noqa: RUF012
    oracle: bool = False  # trains on the target's labels in place of the source's
    third_block: bool = False  # a SAFM block on the backbone's output too
    pairs: tuple[str, ...] | None = None  # None is all
    model: str | None = None  # None is any


PAIRS = {
    "stain": Pair({"vgg16": 1000, "r18": 600}, (24, 48, 96)),
    "cells": Pair({"vgg16": 1000, "r18": 600}, (24, 48, 96)),
    "art": Pair({"vgg16": 2000, "r18": 2400}, (64, 128, 224)),
}

SETTINGS: dict[str, dict[str, Any]] = {
    "vgg16": {
        "model.roi_head.bbox_head.type": "Shared2FCBBoxHead",  # new and 1024 wide
        "model.train_cfg.rcnn.sampler.num": 128,
        "model.train_cfg.rpn_proposal.nms_pre": 4000,
        "model.train_cfg.rpn_proposal.max_per_img": 512,
    },
    "r18": {"train_dataloader.batch_size": 4},  # shortened for a CPU
}

OUTPUT_BLOCKS = {
    "vgg16": {"after": "conv5_3", "channels": 512},
    "r18": {"after": "layer3", "channels": 256, "hidden": (128, 64), "max_keys": 256},
}

STOCK_HEADS = {"model.rpn_head.type": "RPNHead", "model.roi_head.type": "StandardRoIHead"}
_NO_ATTENTION = ({"model.neck.blocks.0.attention": False}, {"model.neck.blocks.1.attention": False})
_SGD = {
    "optimizer": {
        "_delete_": True,
        "type": "SGD",
        "lr": 4e-3,
        "momentum": 0.9,
        "weight_decay": 5e-4,
    },
    "paramwise_cfg": None,
}

# In the order in which they run: first the three that give the share of the gap closed.
VARIANTS = {
    "fair-source-only": Variant("source-only"),
    "illume-plus": Variant("illume-plus"),
    "oracle": Variant("source-only", oracle=True),
    "source-only": Variant("plain"),
    "illume": Variant("illume"),
    "teacher-alone": Variant("mean-teacher"),
    # One ingredient less.
    "plus-no-referee": Variant("illume-plus", {"referee": None}, model="r18"),
    "fair-sgd": Variant("source-only", {"optim_wrapper": _SGD}, model="r18"),
    "fair-no-balance": Variant("source-only", {"balance": None}),
    "plus-fixed-thresholds": Variant("illume-plus", {"teacher.quota": None, "teacher.zoom": None}),
    "plus-no-restyle": Variant("illume-plus", {"augment.restyle": 0}),
    "plus-no-mask": Variant("illume-plus", {"augment.mask": 0}),
    # One more.
    "plus-referee": Variant("illume-plus", {"referee": {}}, model="vgg16"),
    # The paper's ablations.
    "illume-strength-1": Variant("illume", {"model.reversal.strength": 1.0}, pairs=("art",)),
    "illume-0-safm": Variant("illume", _NO_ATTENTION[0] | _NO_ATTENTION[1], pairs=("art",)),
    "illume-1-safm": Variant("illume", _NO_ATTENTION[1], pairs=("art",)),
    "illume-3-safm": Variant("illume", third_block=True, pairs=("art",)),
    "source-only-stock-heads": Variant("plain", STOCK_HEADS, pairs=("cells",)),
}
