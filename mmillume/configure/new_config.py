"""Writes a short config for a user's own folders."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from mmengine import Config

from mmillume.configure.config_source import Variable, assignments
from mmillume.configure.options import Options
from mmillume.configure.suggest import suggest
from mmillume.datasets.checks import check_data, intensity_range
from mmillume.datasets.labelled import LabelledImages
from mmillume.datasets.labels import read_labels
from mmillume.datasets.labels.classes import nearest
from mmillume.datasets.labels.table import Labels, fold
from mmillume.datasets.paired import PairedDataset
from mmillume.datasets.transforms import PrepareImage
from mmillume.datasets.unlabelled import UnlabelledImages
from mmillume.errors import UserError
from mmillume.paths import CONFIGS, atomic_write


class LabelledFolder(NamedTuple):
    ann_file: str
    img_dir: str | None


class NewConfig(NamedTuple):
    text: str  # the config's source
    lines: list[str]  # what was found and chosen, for the user


def new_config(out: str | Path, options: Options, force: bool = False) -> list[str]:
    """Write ``make_config``'s config to ``out``, and return its lines."""
    if Path(out).suffix != ".py" or os.path.isdir(out):
        raise UserError(f"{out} must be the name of a .py file.")
    if os.path.lexists(out) and not force:
        raise UserError(f"{out} exists. Choose another name, or replace it with --force.")
    text, lines = make_config(options)
    try:
        with atomic_write(out) as partial:
            partial.write_text(text, "utf-8")
    except OSError as error:
        raise UserError(f"Cannot write {out} ({error.strerror}). Choose another place.") from None
    return lines


def make_config(given: Options) -> NewConfig:
    """Check the data, and make a config for it that inherits a shipped recipe."""
    base, choice = _find_recipe(given.base), given.classes
    (target,), (ann_file,) = given.target, given.source
    source = LabelledFolder(ann_file, next(iter(given.source_images), None))
    val = given.val and LabelledFolder(*given.val, next(iter(given.val_images), None))
    folders = {"train": source} | ({"val": val} if val else {})
    paths: dict[str, dict[str, Any]] = {
        split: {key: path and os.path.abspath(path) for key, path in folder._asdict().items()}
        for split, folder in folders.items()
    }
    read = {split: read_labels(**paths[split], split=split) for split in paths}
    classes, options = _choose_classes(list(read.values()), choice, source.ann_file)
    labelled = {}
    for split in paths:
        arguments: dict = paths[split] | options | dict(test_mode=split == "val", lazy_init=True)
        labelled[split] = LabelledImages(classes=classes, pipeline=[], **arguments)
        labelled[split].set_labels(read.pop(split))
    source_set, val_set = labelled["train"], labelled.get("val")
    target_set = UnlabelledImages(os.path.abspath(target), [])

    size, settings = suggest(Config.fromfile(CONFIGS / base), source_set, target_set)
    if given.steps:
        settings["train_cfg.max_iters"] = given.steps
    source_range = intensity_range(source_set)
    target_range = intensity_range(target_set) or (intensity_range(val_set) if val_set else None)
    source_set.prepare = PrepareImage(**size, intensity_range=source_range)
    for dataset in filter(None, (target_set, val_set)):
        dataset.prepare = PrepareImage(**size, intensity_range=target_range)
    lines = check_data(PairedDataset(source_set, target_set), val_set, classes)

    # Inference uses the target's pipeline.
    variables = {"classes": tuple(classes), "pipeline": _pipeline(size, target_range)}
    if source_range != target_range:
        variables["source_pipeline"] = _pipeline(size, source_range)
    shared = options | dict(classes=Variable("classes"), pipeline=Variable("pipeline"))
    source_pipeline = dict(pipeline=Variable(list(variables)[-1]))
    settings = {
        "model.classes": Variable("classes"),
        **settings,
        "train_dataloader.dataset.source": paths["train"] | shared | source_pipeline,
        "train_dataloader.dataset.target.img_dir": target_set.img_dir,
        "train_dataloader.dataset.target.pipeline": Variable("pipeline"),
        "val_dataloader.dataset": paths.get("val", {}) | shared,
        "test_dataloader": Variable("val_dataloader"),
    }
    sections: list[dict] = [{"_base_": f"mmillume::{base}"}, variables, settings]
    lines.append(
        f"{Path(base).stem}: {settings['train_cfg.max_iters']:,} steps of "
        f"{settings['train_dataloader.batch_size']} images, "
        f"at most {size['long_side']}x{size['short_side']}"
    )
    return NewConfig("\n".join(map(assignments, sections)), lines)


def _find_recipe(name: str | None) -> str:
    """Return the recipe's path among the shipped configs."""
    name = name or ("illume-plus_r50-fpn" if torch.cuda.is_available() else "illume-plus_r18")
    recipes = sorted(path.stem for path in (CONFIGS / "recipes").glob("*.py"))
    name = name.removesuffix(".py")
    if name not in recipes:
        raise UserError(
            f"There is no recipe {name!r}. Did you mean {nearest(name, recipes)!r}? "
            f"--base takes {', '.join(recipes)}."
        )
    return f"recipes/{name}.py"


def _choose_classes(
    read: list[Labels], choice: Sequence[str] | None, ann_file: str
) -> tuple[list[str], dict[str, Any]]:
    """Return the classes, and the dataset options that lead to them. ``read[0]`` is the source."""
    options: dict[str, Any] = {}
    if choice:
        known = {fold(name): name for labels in read for name in labels.names}
        names, rename = [], []
        for item in choice:
            old, renamed, new = (item, "", "") if fold(item) in known else item.partition("=")
            if renamed:
                rename.append((old, new or None))
            # A new name may also be listed on its own, to set its place in the order.
            if fold(old) not in known and not any(other.endswith(f"={item}") for other in choice):
                raise UserError(
                    f"--classes: the labels have no class {old!r}. Did you mean "
                    f"{nearest(old, known.values())!r}? They have {', '.join(known.values())}."
                )
            names.append(new if renamed else old)
        options = (dict(rename=rename) if rename else {}) | dict(drop_others=True)
    else:
        names = [read[0].names[index] for index in np.unique(read[0].category)]
    classes: dict[str, str] = {}
    for name in filter(fold, names):
        classes.setdefault(fold(name), name.strip())
    if not classes:
        raise UserError(f"{ann_file} has no boxes to learn from. Check it, and any --classes.")
    return list(classes.values()), options


def _pipeline(size: dict[str, Any], values: tuple[float, float] | None) -> list[dict]:
    return [
        dict(type="LoadImageFromFile", color_type="unchanged"),
        dict(type="PrepareImage", **size, **(dict(intensity_range=values) if values else {})),
        dict(type="PackDetInputs"),
    ]
