"""The YOLO reader: one text file of labels an image. An image with none is background."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from mmillume.datasets.files import list_images, read_list
from mmillume.datasets.images import IMAGE_SUFFIXES, find_files
from mmillume.datasets.labels.pairing import Images, is_absent, label_files
from mmillume.datasets.labels.table import Labels, many
from mmillume.datasets.labels.yolo_rows import is_label_file, read_rows
from mmillume.datasets.labels.yolo_spec import (
    class_names,
    find_entry,
    names_near,
    read_spec,
    split_entries,
)
from mmillume.errors import UserError


def read_yolo_split(path: Path, images: Images | None, split: str) -> Labels:
    """Read one split of a ``data.yaml`` or an ``obj.data``.

    The file says where the images are. ``images`` may choose among them, or say that they moved.
    """
    spec = read_spec(path)
    names, entries = class_names(spec, path), split_entries(spec, path, split)
    moved = images.root if images and not images.chosen else None
    listed: dict[str, str] = {}  # where each image is, and where the file puts it
    for entry in entries:
        place = folder = find_entry(entry, spec, path)
        if entry.lower().endswith(IMAGE_SUFFIXES) or ("*" in entry and not place.exists()):
            files = list_images(place)
        elif place.is_file():
            roots = [moved, place.parent, find_entry(".", spec, path), path.parent]
            files = read_list(place, list(dict.fromkeys(Path(root) for root in roots if root)))
        else:
            if moved and len(entries) == 1 and not (place.exists() and _holds(moved, place)):
                folder = Path(moved, place.name if Path(moved, place.name).is_dir() else "")
            if not os.path.isdir(folder):
                raise UserError(
                    f"{path}: its {split} images, {folder}, are missing. Correct the path."
                )
            listed |= {os.path.abspath(folder / f): str(place / f) for f in find_files(folder)}
            continue
        listed |= {os.path.abspath(file): file for file in files}
    if images and images.chosen:
        listed = {file: listed[file] for file in images.chosen if file in listed}

    found, orphans = label_files(list(listed.values()), ".txt")
    if not any(found):
        found, orphans = label_files(list(listed), ".txt")
    if listed and not any(found):
        raise UserError(
            f"No image in the {split} split of {path} has a label file. The labels of "
            f"{next(iter(listed))} belong beside it, or as labels/a.txt for images/a.jpg."
        )
    return _read(list(listed), found, orphans, names, spec)


def read_yolo_images(paths: list[str]) -> Labels:
    """Read the labels that lie beside images, or in a ``labels`` folder."""
    found, orphans = label_files(paths, ".txt")
    return _read(paths, found, orphans, *names_near(found))


def read_yolo_files(files: Sequence[str], images: Images, where: str, complete: bool) -> Labels:
    """Read label files, and find their images.

    If they are a ``complete`` folder, the other images in those images' folders are background.
    """
    stated = images.names_for(files)
    found = images.locate(stated)
    absent = [is_absent(image) for image in found]
    rows = [row for row in range(len(files)) if not absent[row] or all(absent)]
    paths = images.require([found[r] for r in rows], [stated[r] for r in rows], where)
    owned: dict[str, str | None] = {path: files[rows[at]] for at, path in paths.items()}
    if complete:
        folders = set(map(os.path.dirname, owned))
        owned = {p: None for p in images.every() if os.path.dirname(p) in folders} | owned
    orphans = [] if images.chosen else [file for file, lost in zip(files, absent) if lost]
    return _read(list(owned), list(owned.values()), orphans, *names_near(owned.values()))


def _holds(outer: str, inner: Path) -> bool:
    return Path(os.path.abspath(inner)).is_relative_to(os.path.abspath(outer))


def _read(
    paths: list[str], files: list[str | None], orphans: list[str], names: dict[int, str], spec: dict
) -> Labels:
    table = read_rows(files, list(names), spec)
    image_of, category_of = table[:, :2].T.astype(np.int64)
    orphans = [file for file in orphans if os.path.getsize(file) and is_label_file(file)]
    bare = [path for path, file in zip(paths, files) if file is None]
    doubts = []
    least = 1 if bare else 2  # a label file and an image that lack each other are no accident
    if many(len(orphans), len(orphans) + len(paths) - len(bare), 0.2, least):
        doubts.append(
            f"{len(orphans):,} label files have no image, such as {orphans[0]}. "
            "Give each the name of its image, or restore the images."
        )
    if many(len(bare), len(paths), 0.5):
        doubts.append(
            f"{len(bare):,} of {len(paths):,} images have no label file, such as {bare[0]}, and "
            "would teach that they hold no objects. Label them, or leave them out."
        )
    return Labels(
        list(names.values()),
        paths,
        list(range(len(paths))),
        np.zeros((len(paths), 2), np.int64),
        image_of,
        category_of,
        table[:, 2:],
        np.zeros_like(image_of),
        [file or path for path, file in zip(paths, files)],
        relative=True,
        form="`class x_centre y_centre width height`, in fractions of the image",
        counts={
            "images with no label file, used as background": len(bare),
            "label files with no image": len(orphans),
        },
        doubts=doubts,
    )
