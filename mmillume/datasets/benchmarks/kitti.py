"""KITTI's labelled images, with cars only."""

from functools import partial
from pathlib import Path

from mmillume.datasets.benchmarks.split import Box, Picture, Split, image_size, read_split, require

_IMAGES, _LABELS = "training/image_2", "training/label_2"


def read_kitti(root: Path) -> list[Split]:
    """Return the one split. ``DontCare`` regions become crowds of cars; vans are not cars."""
    require(root, {_IMAGES: "data_object_image_2.zip", _LABELS: "data_object_label_2.zip"})
    files = [*(root / _IMAGES).glob("[!.]*.png"), *(root / _LABELS).glob("[!.]*.txt")]
    stems = sorted({path.stem for path in files})
    return [read_split(Split("train", ("car",), 7481), stems, partial(_read_picture, root))]


def _read_picture(root: Path, stem: str) -> Picture:
    boxes = []
    for line in (root / _LABELS / f"{stem}.txt").read_text(encoding="utf-8").splitlines():
        if columns := line.split():
            name, (x1, y1, x2, y2) = columns[0].lower(), map(float, columns[4:8])
            crowd = name == "dontcare"
            boxes.append(Box("car" if crowd else name, (x1, y1, x2, y2), crowd))
    file = f"{_IMAGES}/{stem}.png"
    return Picture(file, image_size(root / file), boxes)
