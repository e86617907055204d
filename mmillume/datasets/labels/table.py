"""What every label reader returns."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from mmillume.datasets.text import fold, read_lines  # noqa: F401

ORDINARY, CROWD, DIFFICULT = 0, 1, 2


@dataclass
class Labels:
    """The labels of N images and M boxes, with the files' own class names.

    A reader gives the boxes as written. ``settle`` makes them upright, clipped pixels.
    """

    names: list[str]
    paths: list[str]  # (N) image files
    ids: list[int] | list[str]  # (N)
    sizes: np.ndarray  # (N, 2) stated width and height, or 0 where none is stated
    image: np.ndarray  # (M,) index into paths
    category: np.ndarray  # (M,) index into names
    boxes: np.ndarray  # (M, 4) half-open x1, y1, x2, y2
    kind: np.ndarray  # (M,) ORDINARY, CROWD or DIFFICULT
    origins: list[str]  # (N) the file that holds each image's labels
    relative: bool = False  # boxes are fractions of the image's size
    form: str = ""  # how the boxes were read, in words
    headers: np.ndarray = field(default_factory=lambda: np.zeros((0, 5), np.int32))  # once settled
    counts: dict[str, int] = field(default_factory=dict)  # what the user should hear of
    doubts: list[str] = field(default_factory=list)  # signs that the files were misunderstood


def many(count: int, total: int, share: float, least: int = 2) -> bool:
    """Whether ``count`` faults are too many to be slips of the hand."""
    return count >= least and count > share * total


def merge(sets: Sequence[Labels]) -> Labels:
    """Join settled label sets. An image that is listed several times gets all its boxes."""
    if len(sets) == 1 and len(set(sets[0].paths)) == len(sets[0].paths):
        return sets[0]
    names = {fold(name): name for labels in reversed(sets) for name in reversed(labels.names)}
    order = list(dict.fromkeys(fold(name) for labels in sets for name in labels.names))
    numbers = {name: number for number, name in enumerate(order)}
    paths = [path for labels in sets for path in labels.paths]
    origins = [origin for labels in sets for origin in labels.origins]
    first: dict[str, int] = {}
    same = [first.setdefault(os.path.abspath(path), row) for row, path in enumerate(paths)]
    rows, image_of = np.unique(same, return_inverse=True)
    starts = np.cumsum([0, *(len(labels.paths) for labels in sets)])
    categories = [np.array([numbers[fold(name)] for name in s.names], np.int64) for s in sets]
    joined = {"images listed again, their boxes joined": len(paths) - len(rows)}
    return Labels(
        names=[names[name] for name in order],
        paths=[paths[row] for row in rows],
        ids=list(range(len(rows))),
        sizes=np.concatenate([labels.sizes for labels in sets])[rows],
        image=np.concatenate([image_of[s.image + start] for s, start in zip(sets, starts)]),
        category=np.concatenate([own[s.category] for s, own in zip(sets, categories)]),
        boxes=np.concatenate([labels.boxes for labels in sets]),
        kind=np.concatenate([labels.kind for labels in sets]),
        origins=[origins[row] for row in rows],
        headers=np.concatenate([labels.headers for labels in sets])[rows],
        counts=sum((Counter(labels.counts) for labels in sets), Counter(joined)),
    )
