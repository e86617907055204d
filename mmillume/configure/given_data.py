"""The datasets that a user's options name, with the arguments that build them again."""

import filecmp
import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mmillume.configure.options import Options
from mmillume.datasets.labelled import LabelledImages
from mmillume.datasets.labels import read_labels
from mmillume.datasets.labels.classes import did_you_mean
from mmillume.datasets.labels.table import Labels
from mmillume.datasets.labels.yolo_spec import SPEC_SUFFIXES
from mmillume.datasets.text import fold
from mmillume.datasets.unlabelled import UnlabelledImages
from mmillume.errors import UserError


class GivenData(NamedTuple):
    classes: list[str]
    target: UnlabelledImages
    labelled: dict[str, LabelledImages]  # "source" and, if given, "target_labels" and "val"
    arguments: dict[str, dict[str, Any]]  # of those three, less `classes` and `pipeline`


def read_given(given: Options) -> GivenData:
    """Read all labels and image headers, and choose the classes."""
    trust = given.trust_labels
    places = {"source": _places(given.source, given.source_images, "--source")}
    read = {"source": read_labels(**places["source"], trust_labels=trust)}
    target = UnlabelledImages(_one_or_all(_absolute(given.target)), [])
    if given.target_labels:
        places["target_labels"], read["target_labels"] = _read_target_labels(given)
    if given.val:
        places["val"] = _places(given.val, given.val_images, "--val")
        read["val"] = read_labels(**places["val"], split="val", trust_labels=trust)
        twice = set(_absolute(given.source)) & set(_absolute(given.val))
        if twice and set(read["val"].paths) <= set(read["source"].paths):
            raise UserError(
                f"{min(twice)} gives the same images for --source and --val, so the scores would "
                "mean nothing. --val takes labels of target images, and can be left out."
            )

    classes, shared = _choose_classes(list(read.values()), given)
    shared |= dict(trust_labels=True) if trust else {}
    arguments = {"val": shared} | {name: place | shared for name, place in places.items()}
    if given.target_labels:
        arguments["target_labels"]["partial"] = True
    labelled = {}
    for name in places:
        options: dict = arguments[name] | dict(test_mode=name == "val", lazy_init=True)
        labelled[name] = LabelledImages(classes=classes, pipeline=[], **options)
        labelled[name].set_labels(read.pop(name))
    return GivenData(classes, target, labelled, arguments)


def _absolute(paths: Sequence[str]) -> list[str]:
    return [os.path.abspath(os.path.expanduser(path)) for path in paths]


def _one_or_all(values: list) -> Any:
    return values if len(values) > 1 else next(iter(values), None)


def _places(labels: list[str], images: list[str], flag: str) -> dict[str, Any]:
    """Return ``ann_file`` and ``img_dir``. A YOLO file among other sets keeps its own images."""
    folders: Sequence[str | None] = _absolute(images)
    if len(labels) > 1 and len(images) not in (0, len(labels)):
        takes = [not path.lower().endswith(SPEC_SUFFIXES) for path in labels]
        if len(images) not in (1, sum(takes)):
            raise UserError(
                f"There are {len(images)} {flag}-images for {len(labels)} {flag}. "
                "Give one for each, in the same order, or one for all."
            )
        if any(takes) and not all(takes):
            each = iter([*folders] * len(labels))
            folders = [next(each) if needs else None for needs in takes]
    return dict(ann_file=_one_or_all(_absolute(labels)), img_dir=_one_or_all(list(folders)))


def _read_target_labels(given: Options) -> tuple[dict[str, Any], Labels]:
    """Unless the user says where their images are, look in the target and beside the labels."""
    found, problems = [], []
    stated = given.target_labels_images
    for images in [stated] if stated else [given.target, []]:
        try:
            place = _places(given.target_labels, images, "--target-labels")
            found.append((place, read_labels(**place, trust_labels=given.trust_labels)))
        except UserError as error:
            problems.append(error)
    if not found:
        raise problems[0]
    first, last = (labels.paths for _, labels in (found[0], found[-1]))
    if len(first) != len(last) or not all(map(filecmp.cmp, first, last)):
        raise UserError(
            f"{given.target_labels[0]} fits images in the target, such as {first[0]}, and others, "
            f"such as {last[0]}. Say which with --target-labels-images."
        )
    return found[0]


def _choose_classes(read: list[Labels], given: Options) -> tuple[list[str], dict[str, Any]]:
    """Return the classes, and the dataset options that lead to them. ``read[0]`` is the source.

    ``--classes`` selects as ``NAME``, renames as ``OLD=NEW`` and drops as ``OLD=``.
    """
    known = {fold(name): name for labels in read for name in labels.names}

    def refuse(flag: str, name: str) -> UserError:
        return UserError(
            f"{flag}: the labels have no class {name!r}.{did_you_mean(name, known.values())} "
            f"They have {', '.join(known.values()):.300}."
        )

    for name in given.ignore:
        if fold(name) not in known:
            raise refuse("--ignore", name)
    options: dict[str, Any] = dict(ignore=given.ignore) if given.ignore else {}
    names, rename = [], []
    for item in given.classes:
        old, renamed, new = (item, "", "") if fold(item) in known else item.partition("=")
        if renamed:
            rename.append((old, new or None))
        # A new name may also be listed on its own, to set its place in the order.
        if fold(old) not in known and not any(c.endswith(f"={item}") for c in given.classes):
            raise refuse("--classes", old)
        names.append(new if renamed else old)
    if given.classes:
        options |= (dict(rename=rename) if rename else {}) | dict(drop_others=True)
    else:
        names = [read[0].names[index] for index in np.unique(read[0].category)]
        names = [name for name in names if fold(name) not in map(fold, given.ignore)]
    classes: dict[str, str] = {}
    for name in filter(fold, names):
        classes.setdefault(fold(name), name.strip())
    if not classes:
        raise UserError(
            f"{given.source[0]} has no boxes to learn from. Check it, --classes and --ignore."
        )
    return list(classes.values()), options
