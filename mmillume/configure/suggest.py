"""Settings that suit a dataset, from the source's labels and the sizes of both domains' images."""

import math
from typing import Any, NamedTuple

import numpy as np
from mmengine import Config

from mmillume.datasets.base import ImageFiles
from mmillume.datasets.labelled import LabelledImages
from mmillume.datasets.transforms import PrepareImage


class Budget(NamedTuple):
    """What a model can afford."""

    image_pixels: int  # unless small objects need more
    batch_pixels: int
    fewest_steps: int  # at the base config's batch size
    most_steps: int
    enlarged_pixels: int = 0  # small images with small objects are enlarged up to this


_LIGHT = Budget(400 * 667, 1_300_000, 1000, 10_000)
_HEAVY = Budget(600 * 1000, 3_000_000, 2000, 70_000)
_SMALL = Budget(400 * 667, 2_600_000, 2000, 20_000, 200_000)
_BASE = Budget(600 * 1000, 3_000_000, 2000, 70_000, 400_000)
_MOST_PROPOSALS = 2000
_PASSES = 8  # over the source


def suggest(
    base: Config, source: LabelledImages, target: ImageFiles
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the arguments of ``PrepareImage``, and overrides of ``base`` by dotted key."""
    budget = _budget(base.model.backbone)
    anchors = base.model.rpn_head.anchor_generator
    size = _image_size(source, target, budget, smallest_object=max(16, 1.5 * anchors.strides[0]))
    prepare = PrepareImage(**size)
    objects = np.diff(np.append(0, np.cumsum(~source.ignored))[source.starts])
    settings = (
        _anchors(source.box_sides(prepare), anchors)
        | _limits(base, objects)
        | _schedule(base, budget, len(source), size["short_side"] * size["long_side"])
    )
    return size, settings


def _budget(backbone: dict) -> Budget:
    if backbone["type"] == "DinoResNet":
        return _BASE if backbone.get("dino", {}).get("width", 0) > 384 else _SMALL
    return _LIGHT if backbone.get("depth") == 18 else _HEAVY


def _round_up(value: float, step: int) -> int:
    return math.ceil(value / step) * step


def _image_size(
    source: LabelledImages, target: ImageFiles, budget: Budget, smallest_object: float
) -> dict[str, Any]:
    """Shrink images to the budget, but by less if that would lose small objects."""
    domains = np.array(
        [np.quantile(np.sort(data.headers[:, :2]), 0.95, axis=0) for data in (source, target)]
    )
    # A domain with far more pixels most likely shows the same things larger.
    native = np.minimum(domains.max(0), 1.5 * domains.min(0))
    scale = min(1, math.sqrt(budget.image_pixels / native.prod()))
    short_side, long_side = np.ceil(native * scale)
    sides = source.box_sides(PrepareImage(short_side, long_side, enlarge=False))
    small = np.quantile(np.sqrt(sides.prod(1)), 0.1)
    wanted = scale * np.clip(smallest_object / small, 1, 2)
    # Enlarging brings every image to one size, which suits only those that already share one.
    lengths = np.concatenate([data.headers[:, :2].max(1) for data in (source, target)])
    alike = np.quantile(lengths, 0.05) >= 0.8 * native[1]
    larger = min(wanted, math.sqrt(budget.enlarged_pixels / native.prod()))
    enlarge = bool(alike and larger >= 1.25)
    scale = math.floor(larger * 4 + 0.5) / 4 if enlarge else min(1, wanted)
    short_side, long_side = (_round_up(side * scale, 32) for side in native)
    return dict(short_side=short_side, long_side=long_side, enlarge=enlarge)


def _anchors(sides: np.ndarray, own: dict) -> dict[str, Any]:
    """Make the model's ``own`` anchors cover nearly all (K, 2) resized objects."""
    strides = own["strides"]
    low, high = np.quantile(np.sqrt(sides.prod(1)), [0.02, 0.95]).clip(8).tolist()
    if len(strides) > 1:  # each level of a pyramid doubles the side
        scales = [min(8.0, low / strides[0])]
        if len(own["scales"]) > 1:  # two sizes an octave, the first a little above the least object
            scales = [min(4.0, 1.4 * scales[0]) * step for step in (1, 1.6)]
        if high > 1.5 * scales[-1] * strides[-1]:
            scales.append(high / strides[-1])
    else:
        # Objects of one size still vary with scale jitter, and in the target.
        widen = math.sqrt(max(1, 2.5 * low / high))
        low, high = low / widen, high * widen
        count = np.clip(math.ceil(math.log(high / low, 2.25)) + 1, 3, 7)
        scales = (np.geomspace(low, high, count) / strides[0]).tolist()
    shapes = sides[:, 1] / sides[:, 0]
    wide, tall = bool((shapes < 1 / 3).mean() > 0.1), bool((shapes > 3).mean() > 0.1)
    return {
        "model.rpn_head.anchor_generator.scales": [round(scale, 1) for scale in scales],
        "model.rpn_head.anchor_generator.ratios": [0.25] * wide + [0.5, 1.0, 2.0] + [4.0] * tall,
    }


def _limits(base: Config, objects: np.ndarray) -> dict[str, int]:
    """Raise the limits that (N,) objects an image would reach. The target may be twice as dense."""
    many, most = np.quantile(objects, [0.95, 0.98]).tolist()  # one odd image must not slow all
    proposals = _round_up(4 * most, 100)
    trained = min(proposals, _MOST_PROPOSALS)
    samples = 2 ** math.ceil(math.log2(max(1, 2 * many)))
    needed = {
        "model.train_cfg.rpn.sampler.num": min(samples, 1024),
        "model.train_cfg.rpn_proposal.nms_pre": 4 * trained,
        "model.train_cfg.rpn_proposal.max_per_img": trained,
        "model.train_cfg.rcnn.sampler.num": min(samples, 512),
        "model.test_cfg.rpn.nms_pre": 4 * proposals,
        "model.test_cfg.rpn.max_per_img": proposals,
        "model.test_cfg.rcnn.max_per_img": _round_up(2 * most, 100),
    }
    return {key: value for key, value in needed.items() if value > _look_up(base, key)}


def _look_up(config: Any, key: str) -> Any:
    for name in key.split("."):
        config = config[name]
    return config


def _schedule(base: Config, budget: Budget, images: int, pixels: int) -> dict[str, Any]:
    """Halve the batch and the learning rate until the batch fits, then count the steps."""
    batch = full = base.train_dataloader.batch_size
    while batch > 2 and batch * pixels > budget.batch_pixels:
        batch //= 2
    steps = max(_PASSES * images / (batch / 2), budget.fewest_steps * full / batch)
    return {
        "train_dataloader.batch_size": batch,
        "train_cfg.max_iters": min(round(steps / 500) * 500, budget.most_steps),
        "optim_wrapper.optimizer.lr": base.optim_wrapper.optimizer.lr * batch / full,
    }
