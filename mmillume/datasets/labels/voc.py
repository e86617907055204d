"""The Pascal VOC XML reader."""

import os
from array import array
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element, ParseError

import numpy as np
from defusedxml import DefusedXmlException, ElementTree

from mmillume.datasets.images import find_files
from mmillume.datasets.labels.table import DIFFICULT, ORDINARY, Labels, fold, read_bytes
from mmillume.errors import UserError

_FLAGS = {"": False, "0": False, "false": False, "unspecified": False, "1": True, "true": True}


class VocObject(NamedTuple):
    name: str  # as written, stripped
    box: tuple[float, float, float, float]  # half-open x1, y1, x2, y2; not clipped
    difficult: bool


class VocFile(NamedTuple):
    size: tuple[int, int] | None  # width and height, if the file states them
    objects: list[VocObject]
    filename: str


def parse_voc(path: str | Path) -> VocFile:
    """Parse one XML file, whose coordinates are 1-based and inclusive. Entities are refused."""
    content = read_bytes(path)
    try:
        root = ElementTree.fromstring(content)
        if root.tag != "annotation":
            raise ValueError(f"its root is <{root.tag}>, not <annotation>")
        width, height = (
            int(float(root.findtext(f"size/{side}", "").strip() or 0))
            for side in ("width", "height")
        )
        objects = [_parse_object(element) for element in root.findall("object")]
    except DefusedXmlException:
        raise UserError(f"{path} declares XML entities. Remove its DOCTYPE.") from None
    except (ParseError, ValueError, LookupError, OverflowError) as error:
        raise UserError(f"{path} is not valid VOC XML: {error}. Correct or remove it.") from None
    size = (width, height) if width > 0 and height > 0 else None
    return VocFile(size, objects, root.findtext("filename", "").strip())


def _parse_object(element: Element) -> VocObject:
    """Read direct children only: a person's parts have names and boxes of their own."""
    name, box = element.findtext("name", "").strip(), element.find("bndbox")
    if not name or box is None:
        raise ValueError("an <object> lacks its <name> or <bndbox>")
    corners = [box.findtext(key) for key in ("xmin", "ymin", "xmax", "ymax")]
    if None in corners:
        raise ValueError("a <bndbox> lacks <xmin>, <ymin>, <xmax> or <ymax>")
    x1, y1, x2, y2 = (float(corner or "") for corner in corners)
    difficult = element.findtext("difficult", "").strip().lower()
    if difficult not in _FLAGS:
        raise ValueError(f"<difficult> is {difficult!r}, not 0 or 1")
    return VocObject(name, (x1 - 1, y1 - 1, x2, y2), _FLAGS[difficult])


def read_voc(folder: str | Path, img_dir: str | Path) -> Labels:
    """Read every XML file under ``folder``. Images with no XML file are left out, and counted."""
    files = find_files(folder, (".xml",))
    if not files:
        raise UserError(
            f"{folder} holds no XML files. Give a VOC XML folder, a COCO JSON or a YOLO data.yaml."
        )
    images = find_files(img_dir)
    by_stem = defaultdict(list)
    for image in images:
        by_stem[fold(Path(image).stem)].append(image)

    names: dict[str, int] = {}
    paths, origins, sizes = [], [], []
    rows = array("d")
    for index, file in enumerate(files):
        origin = os.path.join(folder, file)
        parsed = parse_voc(origin)
        matches = _match(file, parsed.filename, by_stem)
        if len(matches) != 1:
            problem = f"fits both {matches[0]} and {matches[1]}" if matches else "has no image"
            raise UserError(
                f"{origin} {problem} in {img_dir}. Give it one image of its name, or remove it."
            )
        paths.append(os.path.join(img_dir, matches[0]))
        origins.append(origin)
        sizes.append(parsed.size or (0, 0))
        for name, box, difficult in parsed.objects:
            category = names.setdefault(name, len(names))
            rows.extend((index, category, DIFFICULT if difficult else ORDINARY, *box))

    table = np.array(rows).reshape(-1, 7)
    image_of, category_of, kind_of = table[:, :3].T.astype(np.int64)
    ordered = sorted(names, key=str.casefold)
    category_of = np.array([ordered.index(name) for name in names], np.int64)[category_of]
    return Labels(
        ordered,
        paths,
        list(range(len(paths))),
        np.array(sizes),
        image_of,
        category_of,
        table[:, 3:],
        kind_of,
        origins=origins,
        counts={"images with no label file, left out": len(images) - len(set(paths))},
    )


def _match(file: str, filename: str, by_stem: dict[str, list[str]]) -> list[str]:
    """Return the images that an XML file may describe.

    Its own name comes first, since ``<filename>`` goes stale when files are renamed.
    """
    xml = Path(file)
    stated = Path(filename.replace("\\", "/"))
    matches = by_stem.get(fold(xml.stem)) or by_stem.get(fold(stated.stem), [])
    if len(matches) > 1:
        matches = [image for image in matches if Path(image).parent == xml.parent] or matches
        matches = [image for image in matches if Path(image).stem == xml.stem] or matches
        matches = [image for image in matches if Path(image).name == stated.name] or matches
    return matches
