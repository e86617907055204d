"""A short record of a run's training data, from which a resume can tell what has changed."""

import os
import zlib
from typing import Any

import numpy as np

from mmillume.datasets.base import ImageFiles
from mmillume.datasets.labelled import LabelledImages

_PARTS = {"source": "source", "target": "target", "target_labels": "labelled target"}
_SPOTS, _SPOT = 16, 4096  # a file larger than these is read only in so many places


def fingerprint(paired: Any) -> dict[str, dict[str, str]]:
    """Return plain values: for each of our datasets, a checksum of each image and of its labels.

    Folders and dates are no part of it, so data can be moved or copied.
    """
    record = {}
    for part in _PARTS:
        if isinstance(dataset := getattr(paired, part, None), ImageFiles):
            indices = range(len(dataset))
            sums = {"images": [_file_sum(dataset.path(index)) for index in indices]}
            if isinstance(dataset, LabelledImages):
                sums["labels"] = [_label_sum(dataset, index) for index in indices]
            record[part] = {key: np.array(sums[key], "<u4").tobytes().hex() for key in sums}
    return record


def changes(saved: dict, now: dict, paired: Any) -> list[str]:
    """Say how the fingerprint ``now``, which is ``paired``'s, differs from the ``saved`` one."""
    found = []
    for part, name in _PARTS.items():
        if (part in saved) != (part in now):
            if part != "target":  # a baseline loads no target, and may share its method's start
                found.append(f"the {name} images are {'new' if part in now else 'gone'}")
        elif saved.get(part) != now.get(part):
            found.append(_change(name, saved[part], now[part], getattr(paired, part)))
    return found


def _change(name: str, saved: dict, now: dict, dataset: ImageFiles) -> str:
    old, new = (_sums(record, "images") for record in (saved, now))
    unseen = np.flatnonzero(~np.isin(new, old))
    example = f", such as {dataset.path(int(unseen[0]))}" if len(unseen) else ""
    if len(old) != len(new):
        return f"there are {len(new):,} {name} images, not {len(old):,}" + (
            f"; {len(unseen):,} are new{example}" if example else ""
        )
    if len(unseen):
        return f"{len(unseen):,} of the {name} images have changed{example}"
    if (old != new).any() or saved.keys() != now.keys():
        return f"the {name} images come in another order"
    changed = np.flatnonzero(_sums(saved, "labels") != _sums(now, "labels"))
    return (
        f"the labels of {len(changed):,} of the {name} images have changed, "
        f"such as those of {dataset.path(int(changed[0]))}"
    )


def _sums(record: dict, key: str) -> np.ndarray:
    return np.frombuffer(bytes.fromhex(record[key]), "<u4")


def _file_sum(path: str) -> int:
    with open(path, "rb", buffering=0) as file:
        size = os.fstat(file.fileno()).st_size
        if size <= 4 * _SPOTS * _SPOT:
            return zlib.crc32(file.read())
        total = zlib.crc32(str(size).encode())
        for spot in range(_SPOTS):
            file.seek((size - _SPOT) * spot // (_SPOTS - 1))
            total = zlib.crc32(file.read(_SPOT), total)
        return total


def _label_sum(dataset: LabelledImages, index: int) -> int:
    span = slice(*dataset.starts[index : index + 2])
    rows = np.column_stack([dataset.boxes[span], dataset.labels[span], dataset.ignored[span]])
    return zlib.crc32(rows.astype("<f4").tobytes())
