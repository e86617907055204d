"""The YOLO reader: a ``data.yaml``, and one text file of labels an image."""

import os
from array import array
from pathlib import Path

import numpy as np
import yaml

from mmillume.datasets.images import find_files
from mmillume.datasets.labels.table import Labels, read_bytes, read_lines
from mmillume.errors import UserError


def read_yolo(path: str | Path, img_dir: str | Path | None, split: str) -> Labels:
    """Read one split. Polygons become boxes, and an image with no label file is background.

    The YAML file says where the images are. ``img_dir`` may say that their folder has moved.
    """
    path = Path(path)
    try:
        # Every value stays text, so that a class called "no" or "007" keeps its name.
        spec = yaml.load(read_bytes(path), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise UserError(f"{path} is not valid YAML. Correct it: {error}") from None
    names = _class_names(spec, path)
    images = _split_images(spec, path, split, img_dir)
    paths = [image for image, _ in images]

    numbers = {number: index for index, number in enumerate(names)}
    origins, missing = [], 0
    rows = array("d")
    for index, (image, listed_as) in enumerate(images):
        candidates = _label_files(listed_as) + _label_files(image)
        origin = next(filter(os.path.isfile, candidates), None)
        origins.append(origin or candidates[0])
        missing += origin is None
        for number, line in enumerate(read_lines(origin) if origin else [], 1):
            if line and line[0] != "#":
                try:
                    rows.extend((index, *_parse_row(line, numbers, "kpt_shape" in spec)))
                except ValueError as error:
                    raise UserError(f"{origin}, line {number}: {error}. Correct it.") from None
    if paths and missing == len(paths):
        raise UserError(
            f"No image in the {split} split of {path} has a label file. "
            f"The labels of {paths[0]} belong in {origins[0]}."
        )

    table = np.array(rows).reshape(-1, 6)
    image_of, category_of = table[:, :2].T.astype(np.int64)
    return Labels(
        list(names.values()),
        paths,
        list(range(len(paths))),
        np.zeros((len(paths), 2), np.int64),
        image_of,
        category_of,
        table[:, 2:],
        np.zeros_like(image_of),
        relative=True,
        origins=origins,
        counts={
            "images with no label file, used as background": missing,
            "label files beside these with no image in this split": _count_orphans(origins),
        },
    )


def _class_names(spec: object, path: Path) -> dict[int, str]:
    names = spec.get("names") if isinstance(spec, dict) else None
    if isinstance(names, list):
        names = {str(number): name for number, name in enumerate(names)}
    if not isinstance(names, dict) or not all(
        number.isdecimal() and isinstance(name, str) for number, name in names.items()
    ):
        raise UserError(f"{path} does not name its classes. Add a line like `names: [cat, dog]`.")
    return dict(sorted((int(number), name) for number, name in names.items()))


def _split_images(
    spec: dict, path: Path, split: str, img_dir: str | Path | None
) -> list[tuple[str, str]]:
    """Return where each of a split's images is, and where the YAML file puts it."""
    entries = spec.get(split) or (spec.get("valid") if split == "val" else None)
    entries = entries if isinstance(entries, list) else [entries]
    if not all(entry and isinstance(entry, str) for entry in entries):
        raise UserError(f"{path} has no {split} split. Add a line like `{split}: images/{split}`.")
    # `path` often names another machine's folder, and Roboflow starts each split with "../".
    roots = [path.parent / str(spec.get("path", "")).replace("\\", "/"), path.parent]
    images: list[tuple[str, str]] = []
    for entry in (entry.replace("\\", "/") for entry in entries):
        places = [root / tail for tail in (entry, entry.removeprefix("../")) for root in roots]
        place = next(filter(os.path.exists, places), places[-1])
        if os.path.isfile(place):
            lines = (line.replace("\\", "/") for line in read_lines(place) if line)
            images += ((_locate(line, [place.parent, *roots]),) * 2 for line in lines)
            continue
        folder = place
        if img_dir is not None and len(entries) == 1 and not _holds(img_dir, place):
            folder = Path(img_dir, place.name if Path(img_dir, place.name).is_dir() else "")
        if not os.path.isdir(folder):
            raise UserError(f"{path}: its {split} images, {folder}, are missing. Correct the path.")
        real, listed = os.path.abspath(folder), os.path.abspath(place)
        images += ((os.path.join(real, f), os.path.join(listed, f)) for f in find_files(folder))
    return images


def _holds(outer: str | Path, inner: Path) -> bool:
    return Path(os.path.abspath(inner)).is_relative_to(os.path.abspath(outer))


def _locate(image: str, roots: list[Path]) -> str:
    places = (os.path.abspath(os.path.join(root, image)) for root in roots)
    return next(filter(os.path.exists, places), os.path.abspath(os.path.join(roots[0], image)))


def _label_files(image: str) -> list[str]:
    """Return where an image's labels may be: under ``labels`` for ``images``, or beside it."""
    stem = os.path.splitext(image)[0]
    head, found, tail = stem.rpartition(f"{os.sep}images{os.sep}")
    stems = [f"{head}{os.sep}labels{os.sep}{tail}", stem] if found else [stem]
    return [stem + suffix for stem in stems for suffix in (".txt", ".TXT")]


def _count_orphans(origins: list[str]) -> int:
    folders = filter(os.path.isdir, {os.path.dirname(origin) for origin in origins})
    files = {entry.path for folder in folders for entry in os.scandir(folder)} - set(origins)
    names = map(os.path.basename, files)
    return sum(name.endswith(".txt") and name[0] != "." and name != "classes.txt" for name in names)


def _parse_row(line: str, numbers: dict[int, int], keypoints: bool) -> tuple[float, ...]:
    """Return the class index and x1, y1, x2, y2 as fractions of the image."""
    number, *values = map(float, line.split())
    if number not in numbers:
        raise ValueError(f"class {number:g} is not among the YAML file's names")
    values = values[:4] if keypoints else values
    if len(values) == 4:
        x, y, width, height = values
        box = x - width / 2, y - height / 2, x + width / 2, y + height / 2
    elif len(values) >= 6 and len(values) % 2 == 0:
        box = min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])
    else:
        raise ValueError(f"expected `class x y width height` or a polygon, not {line!r:.80}")
    if max(values) > 2:
        raise ValueError(f"coordinates must be fractions of the image's size, not {max(values):g}")
    return numbers[int(number)], *box
