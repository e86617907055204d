"""The Pascal VOC XML reader."""

import math
import os
from array import array
from collections import Counter
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np
from lxml import etree

from mmillume.datasets.images import IMAGE_SUFFIXES
from mmillume.datasets.labels.geometry import Box, turn_box
from mmillume.datasets.labels.pairing import Images, is_absent
from mmillume.datasets.labels.table import DIFFICULT, ORDINARY, Labels
from mmillume.datasets.text import fold, read_bytes
from mmillume.errors import UserError

_FLAGS = {"": False, "0": False, "false": False, "unspecified": False, "1": True, "true": True}


class VocObject(NamedTuple):
    name: str  # as written, stripped
    box: Box  # half-open x1, y1, x2, y2; not clipped, and reversed if the file's corners are
    difficult: bool


class VocFile(NamedTuple):
    size: tuple[int, int] | None  # width and height, if the file states them
    objects: list[VocObject]
    filename: str
    folder: str


def parse_voc(path: str | Path) -> VocFile:
    """Parse one XML file, whose coordinates are 1-based and inclusive. Entities are refused."""
    parser = etree.XMLParser(resolve_entities=False, remove_comments=True)
    content = read_bytes(path)
    try:
        root = etree.fromstring(content.lstrip(), parser)
        declared = root.getroottree().docinfo.internalDTD
        entities = declared is not None and declared.entities()
        if root.tag != "annotation":
            remedy = "; export CVAT's labels as COCO or VOC" * (root.tag == "annotations")
            raise ValueError(f"its root is <{root.tag}>, not <annotation>{remedy}")
        sides = (root.findtext(f"size/{side}", "").strip() or "0" for side in ("width", "height"))
        width, height = (int(_number(side)) for side in sides)
        objects = [] if entities else [_parse_object(item) for item in root.findall("object")]
    except (etree.XMLSyntaxError, ValueError, OverflowError) as error:
        problem = " ".join(str(getattr(error, "msg", error)).split())
        encoding = any(word in problem for word in ("ncoding", "UTF-8"))
        remedy = "Save it as UTF-8, or declare its encoding" if encoding else "Correct or remove it"
        raise UserError(f"{path} is not valid VOC XML: {problem}. {remedy}.") from None
    if entities:
        raise UserError(f"{path} declares XML entities. Remove its DOCTYPE.")
    size = (width, height) if width > 0 and height > 0 else None
    return VocFile(
        size, objects, *(root.findtext(key, "").strip() for key in ("filename", "folder"))
    )


def _parse_object(element: etree._Element) -> VocObject:
    """Read direct children only: a person's parts have names and boxes of their own."""
    name = element.findtext("name", "").strip()
    if not name:
        raise ValueError("an <object> lacks its <name>")
    if element.find("bndbox") is None and element.find("robndbox") is not None:  # roLabelImg
        x, y, width, height, angle = _numbers(element, "robndbox", ("cx", "cy", "w", "h", "angle"))
        box = turn_box((x - width / 2, y - height / 2, x + width / 2, y + height / 2), angle)
    else:
        x1, y1, x2, y2 = _numbers(element, "bndbox", ("xmin", "ymin", "xmax", "ymax"))
        x1, x2 = (x1 - 1, x2) if x1 - 1 <= x2 else (x1, x2 - 1)
        y1, y2 = (y1 - 1, y2) if y1 - 1 <= y2 else (y1, y2 - 1)
        box = x1, y1, x2, y2
        if element.find("attributes") is not None:  # CVAT
            degrees = element.findtext("attributes/attribute[name='rotation']/value") or "0"
            box = turn_box(box, math.radians(_number(degrees)))
    difficult = element.findtext("difficult", "").strip().lower()
    if difficult not in _FLAGS:
        raise ValueError(f"<difficult> is {difficult!r}, not 0 or 1")
    return VocObject(name, box, _FLAGS[difficult])


def _numbers(element: etree._Element, tag: str, keys: Sequence[str]) -> list[float]:
    if (box := element.find(tag)) is None:
        raise ValueError(f"an <object> lacks its <{tag}>")
    texts = {child.tag: child.text for child in box}
    if missing := [key for key in keys if not texts.get(key)]:
        raise ValueError(f"a <{tag}> lacks <{missing[0]}>")
    return [_number(texts[key]) for key in keys]


def _number(text: str) -> float:
    """Programs on a German or French Windows write a decimal comma."""
    return float(text.replace(",", "."))


def read_voc(files: Sequence[str], images: Images, where: str, complete: bool) -> Labels:
    """Read XML files. If they are ``complete``, images with none are counted as left out."""
    parsed = [parse_voc(file) for file in files]
    paths = _find_images(files, parsed, images, where)
    names = dict.fromkeys(item.name for row in paths for item in parsed[row].objects)
    numbers = {name: number for number, name in enumerate(sorted(names, key=str.casefold))}
    rows = array("d")
    for index, row in enumerate(paths):
        for name, box, difficult in parsed[row].objects:
            rows.extend((index, numbers[name], DIFFICULT if difficult else ORDINARY, *box))
    table = np.array(rows).reshape(-1, 7)
    image_of, category_of, kind_of = table[:, :3].T.astype(np.int64)
    labels = Labels(
        list(numbers),
        list(paths.values()),
        list(range(len(paths))),
        np.array([parsed[row].size or (0, 0) for row in paths]),
        image_of,
        category_of,
        table[:, 3:],
        kind_of,
        [files[row] for row in paths],
        form="the corners xmin, ymin, xmax, ymax, in pixels",
    )
    if complete:
        images.count_unlabelled(labels)
    return labels


def _find_images(
    files: Sequence[str], parsed: Sequence[VocFile], images: Images, where: str
) -> dict[int, str]:
    """An XML file's own name comes first: ``<filename>`` goes stale when files are renamed."""
    stated = images.names_for(files)
    written = [PurePosixPath(file.filename.replace("\\", "/")) for file in parsed]
    for row, name in enumerate(written):
        same = fold(name.stem) == fold(os.path.basename(stated[row]))
        stated[row] += name.suffix if same and name.suffix.lower() in IMAGE_SUFFIXES else ""
    found = images.locate(stated)
    again = list(stated)
    for row, (image, name) in enumerate(zip(found, written)):
        if isinstance(image, str) or not name.name:
            continue
        if not is_absent(image):  # <folder> or <filename> may say which of the namesakes it is
            again[row] = str(PurePosixPath(parsed[row].folder.replace("\\", "/"), name))
        elif not images.chosen:
            again[row] = os.path.join(os.path.dirname(stated[row]), name.name)
    if again != stated:
        second = images.locate(again)
        uses = Counter(second)
        found = [
            new if isinstance(new, str) and uses[new] == 1 and not isinstance(old, str) else old
            for old, new in zip(found, second)
        ]
    return images.require(found, [f"the image of {file}" for file in files], where)
