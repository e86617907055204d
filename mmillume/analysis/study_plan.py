"""The runs behind docs/results.md: their setting, the pairs of domains and the variants."""

from typing import Any, NamedTuple


class Pair(NamedTuple):
    """All that differs between pairs: the schedule's length, and the anchors' sides in pixels."""

    steps: int
    anchors: tuple[int, ...]


class Variant(NamedTuple):
    """A shipped recipe, and changes to it."""

    recipe: str
    options: dict[str, Any] = {}  # noqa: RUF012
    oracle: bool = False  # trains on the target's labels in place of the source's
    pairs: tuple[str, ...] | None = None  # None is all


PAIRS = {
    "stain": Pair(1000, (24, 48, 96)),
    "cells": Pair(1000, (24, 48, 96)),
    "art": Pair(2000, (64, 128, 224)),
}

SETTINGS: dict[str, dict[str, Any]] = {
    "vgg16": {
        "model.roi_head.bbox_head.type": "Shared2FCBBoxHead",  # new and 1024 wide
        "model.train_cfg.rcnn.sampler.num": 128,
        "model.train_cfg.rpn_proposal.nms_pre": 4000,
        "model.train_cfg.rpn_proposal.max_per_img": 512,
    },
    "r18": {},
}

_STOCK_HEADS = {"model.rpn_head.type": "RPNHead", "model.roi_head.type": "StandardRoIHead"}

# In the order in which they run: first the three that give the share of the gap closed.
VARIANTS = {
    "fair-source-only": Variant("source-only"),
    "illume-plus": Variant("illume-plus"),
    "oracle": Variant("source-only", oracle=True),
    "source-only": Variant("plain"),
    "illume": Variant("illume"),
    "teacher-alone": Variant("mean-teacher"),
}
