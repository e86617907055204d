"""The COCO JSON reader."""

import json
import math
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mmillume.datasets.files import subfolder
from mmillume.datasets.labels.geometry import turn_box
from mmillume.datasets.labels.pairing import Images, no_images
from mmillume.datasets.labels.table import CROWD, DIFFICULT, ORDINARY, Labels
from mmillume.datasets.locate import IMAGE_FOLDERS, LABEL_FOLDERS
from mmillume.datasets.text import MAX_JSON_MB, fold, read_bytes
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
    area: float
    degrees: float  # CVAT's turn about the centre


def read_coco(path: str | Path, images: Images | None) -> Labels:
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
        numbers: dict[str, int] = {}
        for entry in data["categories"]:
            _number(categories, entry["id"])
            if entry["name"] is None or not fold(entry["name"]):
                raise ValueError("its name is empty")
            names.append(str(entry["name"]))
        for entry in data["images"]:
            _number(numbers, entry["id"])
            ids.append(entry["id"])
            if not isinstance(entry["file_name"], str):
                raise ValueError("file_name must be text")
            files.append(entry["file_name"].replace("\\", "/"))
            sizes.append([int(float(entry.get(key) or 0)) for key in ("width", "height")])
        rows = np.empty((len(data["annotations"]), 9))
        for row, entry in enumerate(data["annotations"]):
            box = entry if isinstance(entry, Annotation) else _pack(entry)
            image = _look_up(numbers, box.image_id, "image")
            rows[row] = image, _look_up(categories, box.category_id, "category"), *box[2:]
    except _MALFORMED as error:
        problem = f"it has no {error}" if isinstance(error, KeyError) else error
        raise UserError(f"{path}: correct the entry {entry!r:.200}: {problem}.") from None

    images = images or _images_near(Path(path), files)
    paths = images.require(images.locate(files), files, path)
    used = np.array(list(paths), np.int64)
    rows = rows[np.isin(rows[:, 0], used)]
    image_of, category_of, kind_of = rows[:, :3].T.astype(np.int64)
    boxes, corners = _boxes(rows[:, 3:7], *rows[:, 7:].T)
    ids = ids if all(isinstance(id_, int) for id_ in ids) else list(numbers)
    labels = Labels(
        names,
        list(paths.values()),
        [ids[row] for row in paths],
        np.array(sizes).reshape(-1, 2)[used],
        np.searchsorted(used, image_of),
        category_of,
        boxes,
        kind_of,
        [str(path)] * len(paths),
        form="[x, y, width, height] from the top left corner, in pixels, never as x1, y1, x2, y2",
        counts={
            "boxes read as the corners x1, y1, x2, y2, as their `area` shows": corners * len(boxes),
            "turned boxes replaced by the upright box around them": int(
                rows[:, 8].astype(bool).sum()
            ),
        },
    )
    if images.chosen:
        images.count_unlabelled(labels)
    return labels


def _boxes(bbox: np.ndarray, area: np.ndarray, degrees: np.ndarray) -> tuple[np.ndarray, bool]:
    """Return (M, 4) corners, and whether ``bbox`` held corners already, against COCO's rule."""
    with np.errstate(invalid="ignore", over="ignore"):
        as_sides = np.isclose(bbox[:, 2:].prod(1), area, 0.01)
        as_corners = np.isclose((bbox[:, 2:] - bbox[:, :2]).prod(1), area, 0.01)
        telling = (area > 0) & ~(as_sides & as_corners)
        ordered = (bbox[:, 2:] >= bbox[:, :2]).all()
        corners = bool(telling.any() and ordered and as_corners[telling].mean() > 0.9)
        boxes = bbox.copy() if corners else np.hstack([bbox[:, :2], bbox[:, :2] + bbox[:, 2:]])
    for row in np.flatnonzero(degrees):
        boxes[row] = turn_box(tuple(boxes[row]), math.radians(degrees[row]))
    return boxes, corners


def _images_near(path: Path, files: list[str]) -> Images:
    """Return the images of an export, which are beside its labels or in an ``images`` folder."""
    folder = path.absolute().parent
    if files and all((folder / file).is_file() for file in files[:10]):
        return Images(str(folder))
    top = folder.parent if fold(folder.name) in LABEL_FOLDERS else folder
    subset = [fold(path.stem).removeprefix("instances_")]  # CVAT and COCO name it after a folder
    general = subfolder(top, IMAGE_FOLDERS)
    found = (general and subfolder(general, subset)) or subfolder(top, subset)
    # Among several label files, `images` may be another's, with the same file names.
    alone = subset[0] in ("annotations", "result") or len(list(folder.glob("[!.]*.json"))) == 1
    if found := found or (general if alone else None):
        return Images(str(found))
    raise no_images(path)


def _slim(entry: dict) -> dict | Annotation:
    """Keep only the box of each annotation as it is parsed: the rest is most of a large file."""
    if "image_id" in entry:
        with suppress(*_MALFORMED):  # reported later, with the file's name
            return _pack(entry)
    return entry


def _pack(entry: dict) -> Annotation:
    outlines = entry.get("segmentation")
    if not entry.get("bbox") and outlines and isinstance(outlines, list):
        points = np.hstack(outlines).astype(float).reshape(-1, 2)
        entry = entry | dict(bbox=[*points.min(0), *np.ptp(points, axis=0)])
    if not isinstance(entry["bbox"], list) or len(entry["bbox"]) != 4:
        raise ValueError("bbox must be [x, y, width, height]")
    if isinstance(entry.get("attributes"), dict):  # CVAT
        entry = entry["attributes"] | entry
    crowd = _is_set(entry.get("iscrowd")) or _is_set(entry.get("ignore"))
    kind = DIFFICULT if _is_set(entry.get("difficult")) else CROWD if crowd else ORDINARY
    area = entry["area"] if isinstance(entry.get("area"), int | float) else 0
    if not math.isfinite(degrees := float(entry.get("rotation") or 0)):
        raise ValueError("its rotation is not a number")
    x, y, width, height = entry["bbox"]
    return Annotation(
        entry["image_id"], entry["category_id"], kind, x, y, width, height, area, degrees
    )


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
