"""BDD100K's daytime images, with the seven classes that it shares with Cityscapes."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path

from mmillume.datasets.benchmarks.split import Box, Picture, Split, image_size, read_split, require
from mmillume.errors import UserError

CLASSES = ("person", "rider", "car", "truck", "bus", "motorcycle", "bicycle")
# Where each release keeps a split's labels. The first one found is used.
RELEASES = {
    "2018": ("bdd100k_labels_images_{}.json", "100k/{}"),
    "2020": ("det_20/det_{}.json", "detection20/det_v2_{}_release.json"),
}
_PUBLISHED = {"train": 36728, "val": 5258}
_SPELLINGS = {"pedestrian": "person", "motor": "motorcycle", "bike": "bicycle"}
_IGNORE_REGIONS = {"other person": "person", "other vehicle": "car", "trailer": "truck"}


def read_bdd100k(root: Path, release: str | None = None) -> list[Split]:
    """Return the daytime train and val splits, from one of ``RELEASES`` or the first found."""
    require(root, {f"images/100k/{part}": "bdd100k_images_100k.zip" for part in _PUBLISHED})
    layout = _find_labels(root / "labels", release)
    splits = []
    for part, published in _PUBLISHED.items():
        labels = root / "labels" / layout.format(part)
        load: Callable[[str], dict]
        if labels.is_dir():
            images = (root / "images/100k" / part).glob("[!.]*.jpg")
            stems = sorted({path.stem for path in [*labels.glob("[!.]*.json"), *images]})
            load = partial(_load_frame, labels)
        else:
            frames = _load_frames(labels)
            stems, load = sorted(frames), frames.pop
        split = Split(part, CLASSES, published, notes=[f"labels from {labels}"])
        splits.append(read_split(split, stems, partial(_read_picture, root, part, load)))
    return splits


def _find_labels(folder: Path, release: str | None) -> str:
    """Return a layout that has both splits, so that the two never come from different releases."""
    layouts = [path for name in RELEASES if release in (None, name) for path in RELEASES[name]]
    for layout in layouts:
        if all((folder / layout.format(part)).exists() for part in _PUBLISHED):
            return layout
    places = "".join(f"\n  {folder / layout.format('{train,val}')}" for layout in layouts)
    raise UserError(
        f"The download is incomplete. Unpack the train and val labels as one of:{places}"
    )


def _load_frames(path: Path) -> dict[str, dict]:
    """Read a file that lists all frames, and return them by stem."""
    try:
        with path.open(encoding="utf-8") as file:
            frames = json.load(file, object_hook=_drop_outlines)
        return {frame["name"].removesuffix(".jpg"): frame for frame in frames}
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{path} is not a list of frames ({error}). Unpack it again.") from error


def _drop_outlines(entry: dict) -> dict:
    """Free lanes and drivable areas while the file is being parsed: it is over a gigabyte."""
    return {} if entry.get("poly2d") and not entry.get("box2d") else entry


def _load_frame(folder: Path, stem: str) -> dict:
    """Read one image's own label file, into the form that the merged files have."""
    frame = json.loads((folder / f"{stem}.json").read_bytes())
    return {**frame, "labels": frame["frames"][0].get("objects") if frame["frames"] else None}


def _read_picture(root: Path, part: str, load: Callable[[str], dict], stem: str) -> Picture | None:
    frame = load(stem)
    if (frame.get("attributes") or {}).get("timeofday") != "daytime":
        return None
    boxes = []
    for label in frame.get("labels") or []:
        if box := label.get("box2d"):
            name = label["category"]
            crowd = name in _IGNORE_REGIONS or bool((label.get("attributes") or {}).get("crowd"))
            name = _IGNORE_REGIONS.get(name) or _SPELLINGS.get(name, name)
            # BDD100K's corners are inclusive.
            boxes.append(Box(name, (box["x1"], box["y1"], box["x2"] + 1, box["y2"] + 1), crowd))
    file = f"images/100k/{part}/{stem}.jpg"
    return Picture(file, image_size(root / file), boxes)
