"""The COCO JSON reader."""

import json
import os
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mmillume.datasets.images import find_files
from mmillume.datasets.labels.table import (
    CROWD,
    DIFFICULT,
    MAX_JSON_MB,
    ORDINARY,
    Labels,
    fold,
    read_bytes,
)
from mmillume.errors import UserError

_MALFORMED = KeyError, TypeError, ValueError, AttributeError, OverflowError


class Annotation(NamedTuple):
    image_id: object
    category_id: object
    kind: int
    x: float
    y: float
    width: float
    height: float


def read_coco(path: str | Path, img_dir: str | Path) -> Labels:
    """Read boxes. ``iscrowd`` and ``ignore`` mark crowds, and ``difficult`` difficult objects."""
    try:
        data = json.loads(read_bytes(path, MAX_JSON_MB), object_hook=_slim)
    except (json.JSONDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise UserError(f"{path} is not valid JSON ({error}). Export it again.") from None
    for key in ("images", "annotations", "categories"):
        if not isinstance(data, dict) or not isinstance(data.get(key), list):
            raise UserError(f"{path} has no list {key!r}. Export the labels in COCO format.")

    entry: Any = None
    try:
        names, files, ids, sizes = [], [], [], []
        categories: dict[str, int] = {}
        images: dict[str, int] = {}
        for entry in data["categories"]:
            _number(categories, entry["id"])
            names.append(str(entry["name"]))
        for entry in data["images"]:
            _number(images, entry["id"])
            ids.append(entry["id"])
            if not isinstance(entry["file_name"], str):
                raise ValueError("file_name must be text")
            files.append(entry["file_name"].replace("\\", "/"))
            sizes.append([int(float(entry.get(key) or 0)) for key in ("width", "height")])
        rows = np.empty((len(data["annotations"]), 7))
        for row, entry in enumerate(data["annotations"]):
            box = entry if isinstance(entry, Annotation) else _pack(entry)
            image = _look_up(images, box.image_id, "image")
            rows[row] = image, _look_up(categories, box.category_id, "category"), *box[2:]
    except _MALFORMED as error:
        problem = f"it has no {error}" if isinstance(error, KeyError) else error
        raise UserError(f"{path}: correct the entry {entry!r:.200}: {problem}.") from None

    rows[:, 5:] += rows[:, 3:5]
    ids = ids if all(isinstance(id_, int) for id_ in ids) else list(images)
    image_of, category_of, kind_of = rows[:, :3].T.astype(np.int64)
    size_of = np.array(sizes).reshape(-1, 2)
    paths = _locate(files, img_dir)
    return Labels(names, paths, ids, size_of, image_of, category_of, rows[:, 3:], kind_of)


def _locate(files: list[str], img_dir: str | Path) -> list[str]:
    """Return the images' paths. Windows and macOS let names differ in case and Unicode form."""
    paths = [os.path.join(img_dir, file) for file in files]
    if missing := [index for index, path in enumerate(paths) if not os.path.exists(path)]:
        on_disk = defaultdict(list)
        for file in find_files(img_dir):
            on_disk[fold(file)].append(os.path.join(img_dir, file))
        for index in missing:
            if len(matches := on_disk[fold(os.path.normpath(files[index]))]) == 1:
                paths[index] = matches[0]
    return paths


def _slim(entry: dict) -> dict | Annotation:
    """Keep only the box of each annotation as it is parsed: the rest is most of a large file."""
    if "image_id" in entry:
        with suppress(*_MALFORMED):  # reported later, with the file's name
            return _pack(entry)
    return entry


def _pack(entry: dict) -> Annotation:
    if len(entry["bbox"]) != 4:
        raise ValueError("bbox must be [x, y, width, height]")
    crowd = _is_set(entry.get("iscrowd")) or _is_set(entry.get("ignore"))
    kind = DIFFICULT if _is_set(entry.get("difficult")) else CROWD if crowd else ORDINARY
    return Annotation(entry["image_id"], entry["category_id"], kind, *entry["bbox"])


def _key(id_: object) -> str:
    """Spell 7, 7.0 and '7' alike."""
    return str(int(id_) if isinstance(id_, float) and id_.is_integer() else id_)


def _number(known: dict[str, int], id_: object) -> None:
    if _key(id_) in known:
        raise ValueError("its id is used twice")
    known[_key(id_)] = len(known)


def _look_up(known: dict[str, int], id_: object, what: str) -> int:
    index = known.get(_key(id_))
    if index is None:
        raise ValueError(f"no {what} has the id {id_!r}")
    return index


def _is_set(flag: Any) -> bool:
    return flag not in (None, 0, "", "0", "false", "False")
