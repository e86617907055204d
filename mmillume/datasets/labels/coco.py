"""The COCO JSON reader."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np

from mmillume.datasets.labels.table import (
    CROWD,
    DIFFICULT,
    MAX_JSON_MB,
    ORDINARY,
    Labels,
    read_bytes,
)
from mmillume.errors import UserError


def read_coco(path: str | Path, img_dir: str | Path) -> Labels:
    """Read boxes. ``iscrowd`` and ``ignore`` mark crowds, and ``difficult`` difficult objects."""
    content = read_bytes(path, MAX_JSON_MB)
    try:
        data = json.loads(content, object_hook=_slim)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not valid JSON ({error}). Export it again.") from None
    del content
    for key in ("images", "annotations", "categories"):
        if not isinstance(data, dict) or not isinstance(data.get(key), list):
            raise UserError(f"{path} has no list {key!r}. Export the labels in COCO format.")

    entry: Any = None
    try:
        names, paths, ids, sizes = [], [], [], []
        categories: dict[str, int] = {}
        images: dict[str, int] = {}
        for entry in data["categories"]:
            _number(categories, entry["id"])
            names.append(str(entry["name"]))
        for entry in data["images"]:
            _number(images, entry["id"])
            ids.append(entry["id"])
            paths.append(os.path.join(img_dir, entry["file_name"].replace("\\", "/")))
            sizes.append([int(float(entry.get(key) or 0)) for key in ("width", "height")])
        rows = np.empty((len(data["annotations"]), 7))
        for row, entry in enumerate(data["annotations"]):
            if len(entry["bbox"]) != 4:
                raise ValueError("bbox must be [x, y, width, height]")
            crowd = _is_set(entry.get("iscrowd")) or _is_set(entry.get("ignore"))
            kind = DIFFICULT if _is_set(entry.get("difficult")) else CROWD if crowd else ORDINARY
            image = _look_up(images, entry["image_id"], "image")
            category = _look_up(categories, entry["category_id"], "category")
            rows[row] = image, category, kind, *entry["bbox"]
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
        problem = f"it has no {error}" if isinstance(error, KeyError) else error
        raise UserError(f"{path}: correct the entry {entry!r:.200}: {problem}.") from None

    rows[:, 5:] += rows[:, 3:5]
    image_of, category_of, kind_of = rows[:, :3].T.astype(np.int64)
    size_of = np.array(sizes).reshape(-1, 2)
    return Labels(names, paths, ids, size_of, image_of, category_of, rows[:, 3:], kind_of)


def _slim(entry: dict) -> dict:
    """Drop masks and keypoints as they are parsed: they are most of a large file."""
    entry.pop("segmentation", None)
    entry.pop("keypoints", None)
    return entry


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
    return bool(flag) and bool(float(flag))
