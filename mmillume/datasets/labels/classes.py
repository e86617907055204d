"""Matching the class names in a label file to a config's classes."""

import difflib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from mmillume.datasets.labels.table import Labels, fold
from mmillume.errors import UserError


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
    drop_others: bool,
    need_all: bool,
) -> np.ndarray:
    """Return the index in ``classes`` of each of ``labels.names``, or -1 for a dropped name.

    ``need_all`` demands that the labels name every class, as training labels must.
    """
    index = {fold(name): number for number, name in enumerate(classes)}
    if len(index) < len(classes):
        raise UserError(f"classes={tuple(classes)} names a class twice. Name each once.")
    for new in filter(None, rename.values()):
        if fold(new) not in index:
            raise UserError(
                f"`rename` gives {new!r}, which is not in `classes`. "
                f"Did you mean {nearest(new, classes)!r}?"
            )
    index |= {fold(old): index[fold(new)] if new else -1 for old, new in rename.items()}
    matched = np.array([index.get(fold(name), -1) for name in labels.names], np.int64)

    others = [name for name in labels.names if fold(name) not in index]
    for number, name in enumerate(classes):
        if number in matched:
            continue
        # Validation labels may lack a class, but not have it under a misspelt name.
        if need_all or nearest(name, others, cutoff=0.8):
            guess = nearest(name, others or labels.names)
            raise UserError(
                f"{ann_file} has no class {name!r}. Did you mean {guess!r}? Correct the name, "
                f"or give the dataset rename={[(guess, name)]} (new_config: --classes OLD=NEW)."
            )
    unknown = np.flatnonzero(np.isin(labels.names, others)[labels.category])
    if len(unknown) and not drop_others:
        name = labels.names[labels.category[unknown[0]]]
        guess = nearest(name, classes)
        raise UserError(
            f"{labels.origin(labels.image[unknown[0]], ann_file)} has the unknown class {name!r}. "
            f"Did you mean {guess!r}? Add it to `classes`, or give the dataset "
            f"rename={[(name, guess)]} or drop_others=True (new_config: --classes)."
        )
    return matched
