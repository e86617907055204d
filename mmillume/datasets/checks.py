"""Checks on built datasets, before the first training step."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import joblib
import numpy as np
from mmdet.registry import DATASETS
from mmengine import Config, init_default_scope
from tqdm import tqdm

from mmillume.datasets.base import ImageFiles
from mmillume.datasets.images import decode, measure_range, raise_problems
from mmillume.datasets.labelled import LabelledImages
from mmillume.datasets.overlap import check_unseen, shared_images
from mmillume.datasets.paired import labelled_share
from mmillume.datasets.sheet import draw_sheet
from mmillume.errors import UserError
from mmillume.outputs import check_outputs

_TINY = 8  # pixels after resizing
_LABELLED = "labelled target"


def check_data(paired: Any, val: Any | None, classes: Sequence[str]) -> list[str]:
    """Return lines that describe the data, or raise ``UserError``. Few images are decoded.

    Our datasets check their own files as they are built. Those of other types only have their
    classes compared with the model's ``classes``.
    """
    named = _name_datasets(paired, val)
    for name, dataset in named.items():
        found = getattr(dataset, "metainfo", {}).get("classes")
        if name != "target" and found is not None and tuple(found) != tuple(classes):
            raise UserError(
                f"The model's classes are {tuple(classes)}, but the {name} data's are "
                f"{tuple(found)}. Give both the same `classes`, in the same order."
            )

    ours = {name: dataset for name, dataset in named.items() if isinstance(dataset, ImageFiles)}
    lines = []
    for name, dataset in ours.items():
        lines += [f"{name}: {line}" for line in _describe(dataset)]
        _check_depth(name, dataset)
        if name in ("source", _LABELLED) and dataset.test_mode:
            raise UserError(f"The {name} dataset has test_mode=True, which is only for scoring.")
    check_scored(val, named.get(_LABELLED))
    if count := len(named.get(_LABELLED, ())):
        lines.append(
            f"This run uses target labels: {count:,} image{'s' * (count != 1)}, for "
            f"{float(labelled_share(paired.lengths)):.0%} of its labelled draws."
        )
    sizes = {
        name: (prepare.short_side, prepare.long_side)
        for name, dataset in ours.items()
        if (prepare := dataset.prepare)
    }
    if len(set(sizes.values())) > 1:
        lines.append(f"WARNING: the pipelines resize to different sides: {sizes}.")
    for first, second, effect in (
        ("source", "validation", ", so scores will be too high"),
        ("source", "target", ""),
        ("target", "validation", ", so scores are not those of unseen images"),
    ):
        if first in ours and second in ours and (same := shared_images(ours[first], ours[second])):
            lines.append(
                f"WARNING: {len(same):,} of the {second} images are also {first} images{effect}. "
                f"One is {same[0]}."
            )
    return lines


def check_scored(scored: Any | None, target_labels: Any | None = None) -> None:
    """Refuse a dataset to score on whose scores would be wrong, before any long work."""
    if not isinstance(scored, LabelledImages):
        return
    if not scored.test_mode:
        raise UserError("A dataset to score on needs test_mode=True, or its boxes would move.")
    for _ in range(8 * (len(scored.steps) > 1)):  # loading refuses a step that moves objects
        scored[0]
    if isinstance(target_labels, ImageFiles):
        check_unseen(target_labels, scored)


def check_config(
    config: Config, sheet: str | Path, decode_images: bool = True, force: bool = False
) -> Iterator[str]:
    """Check a config's data, decode all of it and draw samples. Yields lines for the user."""
    if Path(sheet).suffix.lower() != ".png":
        raise UserError(f"The sheet {sheet} must be the name of a .png file.")
    init_default_scope("mmdet")
    paired = DATASETS.build(config.train_dataloader.dataset)
    val_config = (config.get("val_dataloader") or {}).get("dataset")
    val = DATASETS.build(val_config) if val_config and val_config.get("ann_file", True) else None
    yield from check_data(paired, val, config.model.classes or ())

    named = _name_datasets(paired, val).items()
    ours = {name: dataset for name, dataset in named if isinstance(dataset, ImageFiles)}
    images = (dataset.path(index) for dataset in ours.values() for index in range(len(dataset)))
    check_outputs([sheet], images, force, refresh="check_data")
    for name, dataset in ours.items() if decode_images else ():
        _decode_all(dataset, name)
        yield f"{name}: all {len(dataset):,} images decode"
    if ours:
        draw_sheet(ours, sheet)
        yield f"Look at the samples in {sheet}."


def _name_datasets(paired: Any, val: Any | None) -> dict[str, Any]:
    """Return the source, target and validation datasets that exist, by those names."""
    named = {
        "source": getattr(paired, "source", paired),
        "target": getattr(paired, "target", None),
        _LABELLED: getattr(paired, "target_labels", None),
        "validation": val,
    }
    return {name: dataset for name, dataset in named.items() if dataset is not None}


def _describe(dataset: ImageFiles) -> list[str]:
    count = len(dataset)
    width, height = np.median(dataset.headers[:, :2], axis=0).astype(int)
    lines = [f"{count:,} image{'s' * (count != 1)}, typically {width}x{height}"]
    if dataset.prepare is not None and (tile := dataset.prepare.tile):
        across, down = dataset.prepare.window(*dataset.prepare.size(width, height))
        lines[0] += f", seen in windows of {across}x{down} at {tile:g} times their size"
    if isinstance(dataset, LabelledImages):
        counts = np.bincount(dataset.labels[~dataset.ignored], minlength=len(dataset.classes))
        each = ", ".join(f"{name} {n:,}" for name, n in zip(dataset.classes, counts) if n)
        lines.append(f"{counts.sum():,} boxes: {each}")
        if absent := [name for name, n in zip(dataset.classes, counts) if not n]:
            lines.append(f"WARNING: no boxes of {', '.join(absent)}")
        if dataset.prepare is not None:
            sides = dataset.box_sides(dataset.prepare)
            if tiny := (np.sqrt(sides.prod(1)) < _TINY).sum():
                lines.append(f"boxes under {_TINY} px after resizing, hard to detect: {tiny:,}")
    return lines + dataset.notes


def _check_depth(name: str, dataset: ImageFiles) -> None:
    if dataset.prepare is None or dataset.prepare.intensity_range is not None:
        return
    if found := intensity_range(dataset):
        path = dataset.path(int(dataset.headers[:, 3].argmax()))
        raise UserError(
            f"{path} has more than 8 bits a channel. Add intensity_range={found}, as measured on "
            f"the {name} images, to their PrepareImage, or let `mmillume new_config` do so."
        )


def intensity_range(dataset: ImageFiles) -> tuple[float, float] | None:
    """Measure one range on up to 50 of the images that have more than 8 bits, if any have."""
    deep = np.flatnonzero(dataset.headers[:, 3]).tolist()
    if not deep:
        return None
    return measure_range(decode(dataset.path(index)) for index in deep[:: -(-len(deep) // 50)])


def _decode_all(dataset: ImageFiles, name: str) -> None:
    """Decode every image, and raise one error for those that fail."""

    def problem(index: int) -> str | None:
        try:
            dataset.read(index)
        except UserError as error:
            return str(error)
        return None

    with ThreadPoolExecutor(min(joblib.cpu_count(), 8)) as pool:
        problems = pool.map(problem, range(len(dataset)))
        bar = tqdm(problems, f"decoding {name}", len(dataset), leave=False, disable=None)
        raise_problems([text for text in bar if text])
