"""The benchmarks in Pascal VOC's layout: VOC 07+12, Sim10k, Clipart1k and Watercolor2k."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from mmillume.datasets.benchmarks.split import Box, Picture, Split, image_size, read_split, require
from mmillume.datasets.labels.voc import parse_voc
from mmillume.datasets.text import read_lines

CLASSES = (
    *("aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow"),
    *("diningtable", "dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa"),
    *("train", "tvmonitor"),
)
WATERCOLOR_CLASSES = ("bicycle", "bird", "car", "cat", "dog", "person")


def read_voc(root: Path) -> list[Split]:
    """Return 2007's and 2012's trainval as one split, and 2007's test if it is there."""
    archives = {"VOC2007": "VOCtrainval_06-Nov-2007.tar", "VOC2012": "VOCtrainval_11-May-2012.tar"}
    require(
        root,
        {
            f"{year}/{path}": archive
            for year, archive in archives.items()
            for path in _layout("trainval")
        },
    )
    entries = [entry for year in archives for entry in _listed(root, year, "trainval")]
    splits = [_read(root, Split("trainval", CLASSES, 16551), entries)]
    if (root / "VOC2007" / _list_file("test")).exists():
        splits.append(_read(root, Split("test", CLASSES, 4952), _listed(root, "VOC2007", "test")))
    return splits


def read_sim10k(root: Path) -> list[Split]:
    """Return the one split, with cars only. Without the list, it is every image that is there."""
    archives = {"JPEGImages": "repro_10k_images.tgz", "Annotations": "repro_10k_annotations.tgz"}
    require(root, {f"VOC2012/{folder}": archive for folder, archive in archives.items()})
    split = Split("train", ("car",), 10000, notes=["the ILLUME paper counts 58,701 boxes"])
    if (root / "VOC2012" / _list_file("trainval10k")).exists():
        return [_read(root, split, _listed(root, "VOC2012", "trainval10k"))]
    files = [
        *root.glob("VOC2012/JPEGImages/[!.]*.jpg"),
        *root.glob("VOC2012/Annotations/[!.]*.xml"),
    ]
    return [_read(root, split, sorted({Path("VOC2012", file.stem) for file in files}))]


def read_clipart(root: Path) -> list[Split]:
    """Return the train and test halves, and ``all``, on which the paper adapts and scores."""
    train, test = _read_halves(root, "clipart.zip", CLASSES, 500)
    both = Split("all", CLASSES, 1000, train.pictures + test.pictures, train.missing + test.missing)
    return [train, test, both]


def read_watercolor(root: Path) -> list[Split]:
    """Return the train and test splits. The ``extra`` images have no true boxes, and stay out."""
    return _read_halves(root, "watercolor.zip", WATERCOLOR_CLASSES, 1000)


def _read_halves(root: Path, archive: str, classes: Sequence[str], published: int) -> list[Split]:
    parts = ("train", "test")
    require(root, dict.fromkeys(_layout(*parts), archive))
    return [_read(root, Split(part, classes, published), _listed(root, "", part)) for part in parts]


def _list_file(part: str) -> str:
    return f"ImageSets/Main/{part}.txt"


def _layout(*parts: str) -> list[str]:
    return ["JPEGImages", "Annotations", *map(_list_file, parts)]


def _listed(root: Path, folder: str, part: str) -> list[Path]:
    """Return ``folder/stem`` for each image of a list, whose entries may end in ``.jpg``."""
    lines = read_lines(root / folder / _list_file(part))
    return list(dict.fromkeys(Path(folder, line.removesuffix(".jpg")) for line in lines if line))


def _read(root: Path, split: Split, entries: Sequence[Path]) -> Split:
    return read_split(split, entries, partial(_read_picture, root, split.notes))


def _read_picture(root: Path, notes: list[str], entry: Path) -> Picture:
    file = (entry.parent / "JPEGImages" / f"{entry.name}.jpg").as_posix()
    size = image_size(root / file)
    parsed = parse_voc(root / entry.parent / "Annotations" / f"{entry.name}.xml")
    if parsed.size and parsed.size != size:
        notes.append(
            f"{file} is {size[0]}x{size[1]}, but its XML says {parsed.size[0]}x{parsed.size[1]}: "
            "kept, with its boxes clipped and not rescaled"
        )
    boxes = [Box(name.lower(), box, difficult=hard) for name, box, hard in parsed.objects]
    return Picture(file, size, boxes)
