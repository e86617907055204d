"""Matching the class names in a label file to a config's classes."""

import difflib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from mmillume.datasets.labels.table import Labels
from mmillume.datasets.text import fold
from mmillume.errors import UserError

DROPPED, REGION = -1, -2


def nearest(name: str, choices: Iterable[str], cutoff: float = 0.0) -> str | None:
    """Return the choice most like ``name``."""
    folded = {fold(choice): choice for choice in choices}
    matches = difflib.get_close_matches(fold(name), folded, 1, cutoff)
    return folded[matches[0]] if matches else None


def did_you_mean(name: str, choices: Iterable[str]) -> str:
    """Return a sentence to append that suggests a choice, if one is a likely misspelling."""
    guess = nearest(name, choices, cutoff=0.6)
    return "" if guess is None else f" Did you mean {guess!r}?"


def match_classes(
    labels: Labels,
    ann_file: str | Path,
    classes: Sequence[str],
    rename: Mapping[str, str | None],
    ignore: Sequence[str],
    drop_others: bool,
    need_all: bool,
) -> np.ndarray:
    """Return for each of ``labels.names`` its index in ``classes``, DROPPED, or REGION if ignored.

    ``need_all`` demands that the labels name every class, as training labels must.
    """
    index = {fold(name): number for number, name in enumerate(classes)}
    if len(index) < len(classes):
        raise UserError(f"classes={tuple(classes)} names a class twice. Name each once.")
    for new in filter(None, rename.values()):
        if fold(new) not in index:
            raise UserError(
                f"`rename` gives {new!r}, which is not in `classes`.{did_you_mean(new, classes)}"
            )
    if both := [name for name in ignore if fold(name) in index]:
        raise UserError(f"{both[0]!r} is in both `classes` and `ignore`. Take it out of one.")
    index |= {fold(old): index[fold(new)] if new else DROPPED for old, new in rename.items()}
    index |= dict.fromkeys(map(fold, ignore), REGION)
    matched = np.array([index.get(fold(name), DROPPED) for name in labels.names], np.int64)

    others = [name for name in labels.names if fold(name) not in index]
    for number, name in enumerate(classes):
        # Validation labels may lack a class, but not have it under a misspelt name.
        if number not in matched and (need_all or nearest(name, others, cutoff=0.8)):
            raise UserError(
                f"{ann_file} has no class {name!r}.{did_you_mean(name, others)} It has "
                f"{', '.join(labels.names):.200}. Correct the name, or give the dataset "
                f"rename=[(OLD, {name!r})] (new_config: --classes OLD=NEW)."
            )
    unknown = np.flatnonzero(np.isin(labels.names, others)[labels.category])
    if len(unknown) and not drop_others:
        name = labels.names[labels.category[unknown[0]]]
        raise UserError(
            f"{labels.origins[labels.image[unknown[0]]]} has the unknown class {name!r}."
            f"{did_you_mean(name, classes)} Add it to `classes`, or give the dataset "
            f"rename=[({name!r}, NEW)], ignore=[{name!r}] or drop_others=True "
            "(new_config: --classes, --ignore)."
        )
    return matched
