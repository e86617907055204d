"""Cityscapes and Foggy Cityscapes, with boxes from the instance masks."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from mmillume.datasets.benchmarks.split import Box, Picture, Split, image_size, read_split, require

NAMES = {
    24: "person",
    25: "rider",
    26: "car",
    27: "truck",
    28: "bus",
    31: "train",
    32: "motorcycle",
    33: "bicycle",
}
CLASSES = tuple(NAMES.values())
FOG_LEVELS = ("0.005", "0.01", "0.02")
_PUBLISHED = {"train": 2975, "val": 500}
_MASK = "_gtFine_instanceIds.png"


def read_cityscapes(root: Path) -> list[Split]:
    """Return the train and val splits."""
    return _read(root, "leftImg8bit", "leftImg8bit_trainvaltest.zip", ["_leftImg8bit.png"], "")


def read_foggy(root: Path, fog: str = "0.02") -> list[Split]:
    """Return the train and val splits at one of ``FOG_LEVELS``, or at ``"all"`` of them."""
    levels = FOG_LEVELS if fog == "all" else [fog]
    endings = [f"_leftImg8bit_foggy_beta_{level}.png" for level in levels]
    archive = "leftImg8bit_trainvaltest_foggy.zip"
    return _read(root, "leftImg8bit_foggy", archive, endings, f"_{fog}")


def _read(root: Path, folder: str, archive: str, endings: Sequence[str], tag: str) -> list[Split]:
    archives = {folder: archive, "gtFine": "gtFine_trainvaltest.zip"}
    require(root, {f"{top}/{part}": name for top, name in archives.items() for part in _PUBLISHED})
    splits = []
    for part, published in _PUBLISHED.items():
        # No list ships, so a scene is known by its mask or by any of its images.
        scenes = {
            f"{part}/{path.parent.name}/{path.name.removesuffix(ending)}"
            for top, ending in [("gtFine", _MASK), *((folder, ending) for ending in endings)]
            for path in (root / top / part).glob(f"*/[!.]*{ending}")
        }
        files = {f"{folder}/{scene}{end}": scene for scene in sorted(scenes) for end in endings}
        split = Split(part + tag, CLASSES, published * len(endings))
        read = partial(_read_picture, root, files, {})
        # Level by level, so that a scene's mask is decoded before its next image asks for it.
        order = [file for ending in endings for file in files if file.endswith(ending)]
        splits.append(read_split(split, order, read, parallel=True))
    return splits


def _read_picture(
    root: Path, scenes: dict[str, str], known: dict[str, list[Box]], file: str
) -> Picture:
    size, scene = image_size(root / file), scenes[file]
    if scene not in known:
        with Image.open(root / "gtFine" / f"{scene}{_MASK}") as mask:
            if not mask.mode.startswith("I") or mask.size != size:
                raise ValueError("its instance mask must be 16-bit and of the image's size")
            known[scene] = mask_boxes(np.asarray(mask))
    return Picture(file, size, known[scene])


def mask_boxes(mask: np.ndarray) -> list[Box]:
    """Return the extent of each object in an (H, W) instance mask.

    An object's pixels hold ``1000 * class + index``. All groups of a class hold the bare class, and
    give one box, marked as a crowd.
    """
    # Work on runs of equal pixels within a row: there are about a hundred times fewer of them.
    begins = np.ones(mask.shape, bool)
    np.not_equal(mask[:, 1:], mask[:, :-1], out=begins[:, 1:])
    starts = np.flatnonzero(begins)
    rows, lefts = np.divmod(starts, mask.shape[1])
    rights = lefts + np.diff(starts, append=mask.size)
    values = mask[rows, lefts]
    boxes = []
    for value in np.unique(values).tolist():
        if name := NAMES.get(value // 1000 or value):
            runs = np.flatnonzero(values == value)
            corners = lefts[runs].min(), rows[runs[0]], rights[runs].max(), rows[runs[-1]] + 1
            boxes.append(Box(name, [int(corner) for corner in corners], crowd=value < 1000))
    return boxes
