"""Finding images that two datasets share, under whatever names."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Callable, Hashable
from pathlib import Path

import cv2
import numpy as np

from mmillume.datasets.base import ImageFiles
from mmillume.errors import UserError

_SAME_LEVELS = 5  # the most that saving an image again changes the mean of a block


def check_unseen(target_labels: ImageFiles, scored: ImageFiles) -> None:
    """Refuse to score on target images whose labels are trained on."""
    if same := shared_images(target_labels, scored) or same_pictures(target_labels, scored):
        raise UserError(
            f"{len(same):,} of the images to score on (--val) are also labelled target images to "
            f"train on (--target-labels), so scores would be too high. One is {same[0]}. "
            "Take them out of one of the two."
        )


def same_pictures(few: ImageFiles, many: ImageFiles) -> list[str]:
    """Return the files of ``many`` that show one of ``few`` at its size, however they are saved."""
    known = defaultdict(list)
    sizes = set(map(tuple, many.headers[:, :2].tolist()))
    for index in range(len(few)):
        if (size := few.header(index)[:2]) in sizes:
            known[size].append(_blocks(few, index))
    found = []
    for index in range(len(many)):
        if others := known.get(many.header(index)[:2]):
            blocks = _blocks(many, index)
            if any(cv2.norm(blocks, other, cv2.NORM_INF) <= _SAME_LEVELS for other in others):
                found.append(many.path(index))
    return found


def _blocks(dataset: ImageFiles, index: int) -> np.ndarray:
    """The mean grey of blocks of 8 px, or of larger ones in a large image."""
    grey = cv2.cvtColor(dataset.read(index), cv2.COLOR_BGR2GRAY)
    side = max(8, max(grey.shape) // 256)
    size = -(-grey.shape[1] // side), -(-grey.shape[0] // side)
    return cv2.resize(grey, size, interpolation=cv2.INTER_AREA)


def shared_images(first: ImageFiles, second: ImageFiles) -> list[str]:
    """Return the files of ``second`` that have the same bytes as one of ``first``."""
    sides = [[dataset.path(i) for i in range(len(dataset))] for dataset in (first, second)]
    listed_twice = set(sides[0]) & set(sides[1])
    groups = [[sides[0], [path for path in sides[1] if path not in listed_twice]]]
    # Each test costs more than the last, and only sees the files that are still alike.
    tests: list[Callable[[str], Hashable]] = [os.path.getsize, _sample, _digest]
    for test in tests:
        split: dict[Hashable, list[list[str]]] = defaultdict(lambda: [[], []])
        for number, group in enumerate(groups):
            for side, paths in enumerate(group):
                for path in paths:
                    split[number, test(path)][side].append(path)
        groups = [group for group in split.values() if all(group)]
    return sorted(listed_twice.union(*(paths for _, paths in groups)))


def _sample(path: str) -> int:
    with open(path, "rb", buffering=0) as file:
        file.seek(os.fstat(file.fileno()).st_size // 2)
        return hash(file.read(4096))


def _digest(path: str) -> bytes:
    return hashlib.sha256(Path(path).read_bytes()).digest()
