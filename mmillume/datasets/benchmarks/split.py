"""What every converter shares: a split of a benchmark, how it is read, and how it is written."""

import json
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from joblib import cpu_count
from tqdm import tqdm
from tqdm.contrib.concurrent import thread_map

from mmillume.datasets.images import read_header
from mmillume.errors import UserError
from mmillume.paths import atomic_write


class Box(NamedTuple):
    """An object: its class, and its half-open ``(x1, y1, x2, y2)`` in pixels."""

    name: str
    corners: Sequence[float]
    crowd: bool = False
    difficult: bool = False


class Picture(NamedTuple):
    """An image: its path under the download's folder, its ``(width, height)`` and its objects."""

    file: str
    size: tuple[int, int]
    boxes: list[Box]


@dataclass
class Split:
    """A converted split. ``published`` is its official number of images."""

    name: str
    classes: Sequence[str]
    published: int
    pictures: list[Picture] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)  # why an image had to be left out
    notes: list[str] = field(default_factory=list)


def require(root: Path, archives: Mapping[str, str]) -> None:
    """Check for the paths under ``root`` that each archive should have unpacked."""
    absent = [
        f"\n  {root / path}  (from {archive})"
        for path, archive in archives.items()
        if not (root / path).exists()
    ]
    if absent:
        raise UserError(f"The download is incomplete. Unpack the archives for:{''.join(absent)}")


def image_size(path: Path) -> tuple[int, int]:
    """Return an image's ``(width, height)`` from its header. Label files can have it wrong."""
    return read_header(path)[:2]


def read_split[Key](
    split: Split, keys: Sequence[Key], read: Callable[[Key], Picture | None], parallel: bool = False
) -> Split:
    """Fill ``split`` with ``read(key)`` for each key, passing over those that give None.

    An image with a missing or unreadable file is left out and reported. Boxes are clipped to their
    image. ``parallel`` uses a thread a core, which pays only where ``read`` decodes pixels.
    """

    def attempt(key: Key) -> Picture | str | None:
        try:
            return read(key)
        except UserError as error:
            return str(error)
        except FileNotFoundError as error:
            return f"The labels {error.filename} are missing."
        except (OSError, ValueError, KeyError, TypeError) as error:
            return f"Cannot read the labels of {key} ({type(error).__name__}: {error})."

    if parallel:
        results = thread_map(attempt, keys, max_workers=cpu_count(), desc=split.name)
    else:
        results = map(attempt, tqdm(keys, desc=split.name))
    dropped: Counter[str] = Counter()
    for result in results:
        if isinstance(result, str):
            split.missing.append(result)
        elif result is not None:
            split.pictures.append(result._replace(boxes=_tidy(result, split.classes, dropped)))
    if dropped:
        counts = ", ".join(f"{what} {count:,}" for what, count in sorted(dropped.items()))
        split.notes.insert(0, f"boxes dropped: {counts}")
    return split


def _tidy(picture: Picture, classes: Sequence[str], dropped: Counter[str]) -> list[Box]:
    """Return the boxes of ``classes``, clipped, and count the rest in ``dropped``."""
    width, height = picture.size
    kept = []
    for name, (x1, y1, x2, y2), crowd, difficult in picture.boxes:
        x1, y1, x2, y2 = max(x1, 0), max(y1, 0), min(x2, width), min(y2, height)
        if name not in classes:
            dropped[name] += 1
        elif x1 < x2 and y1 < y2:
            kept.append(Box(name, (x1, y1, x2, y2), crowd, difficult))
        else:
            dropped["empty or outside the image"] += 1
    return kept


def write_split(split: Split, out: Path) -> None:
    """Write ``NAME.json``, COCO labels, and ``NAME.txt``, the same images without labels."""
    category_ids = {name: i for i, name in enumerate(split.classes, 1)}
    images: list[dict] = []
    annotations: list[dict] = []
    for image_id, (file, (width, height), boxes) in enumerate(split.pictures, 1):
        images.append({"id": image_id, "file_name": file, "width": width, "height": height})
        for name, (x1, y1, x2, y2), crowd, difficult in boxes:
            annotations.append(
                {
                    "id": len(annotations) + 1,  # pycocotools takes a match to id 0 for a miss
                    "image_id": image_id,
                    "category_id": category_ids[name],
                    "bbox": [x1, y1, x2 - x1, y2 - y1],
                    "area": (x2 - x1) * (y2 - y1),
                    "iscrowd": int(crowd),
                    "difficult": int(difficult),
                }
            )
    coco = {
        "info": {"published_images": split.published},
        "categories": [{"id": i, "name": name} for name, i in category_ids.items()],
        "images": images,
        "annotations": annotations,
    }
    with atomic_write(out / f"{split.name}.json") as path:
        path.write_text(json.dumps(coco), encoding="utf-8")
    with atomic_write(out / f"{split.name}.txt") as path:
        path.write_text("".join(f"{image['file_name']}\n" for image in images), encoding="utf-8")
