"""Telling what kind of labels a path holds, and reading several sets as one."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path

from mmillume.datasets.files import (
    LIST_SUFFIXES,
    expand,
    list_entries,
    list_images,
    read_list,
    subfolder,
    voc_root,
)
from mmillume.datasets.images import IMAGE_SUFFIXES, find_files
from mmillume.datasets.labels.coco import read_coco
from mmillume.datasets.labels.geometry import settle
from mmillume.datasets.labels.pairing import Images, common_folder, images_near, label_files
from mmillume.datasets.labels.table import Labels, merge
from mmillume.datasets.labels.voc import read_voc
from mmillume.datasets.labels.yolo import read_yolo_files, read_yolo_images, read_yolo_split
from mmillume.datasets.labels.yolo_rows import is_label_file
from mmillume.datasets.labels.yolo_spec import NAME_FILES, SPEC_FILES, SPEC_SUFFIXES
from mmillume.datasets.locate import locate, require_all
from mmillume.errors import UserError

Place = str | Path
Chosen = Place | tuple[str, ...] | None
_WHOLE_SETS = (".json", *SPEC_SUFFIXES)
_KINDS = "a COCO .json, VOC XML files, a YOLO data.yaml, obj.data or labels folder, or a list"


def read_labels(
    ann_file: Place | Sequence[Place],
    img_dir: Place | Sequence[Place | None] | None = None,
    split: str = "train",
    trust_labels: bool = False,
) -> Labels:
    """Read one or several label sets, in any formats, with boxes in upright, clipped pixels.

    Args:
        ann_file: Files, folders, globs or list files.
        img_dir: Their images, as a folder, a glob or a list file: one for all, or one for each.
            None looks in the format's usual place.
        split: The split to read from a YOLO ``data.yaml`` or ``obj.data``.
        trust_labels: Go on even if many labels are clipped, empty or without an image.
    """
    sets = []
    for images, pairs in groupby(_pair(ann_file, img_dir), lambda pair: pair[1]):
        paths = [path for given, _ in pairs for path in _label_paths(given)]
        for where, labels in _read_sets(list(dict.fromkeys(paths)), images, split):
            sets.append(settle(labels, where))
            if sets[-1].doubts and not trust_labels:
                raise UserError(
                    f"{where}: {sets[-1].doubts[0]} If the labels are right as they are, "
                    "give --trust-labels (in a config, trust_labels=True)."
                )
    return merge(sets)


def _pair(ann_file: object, img_dir: object) -> Iterator[tuple[Place, Chosen]]:
    files: list = list(ann_file) if isinstance(ann_file, list | tuple) else [ann_file]
    folders: list = list(img_dir or [None]) if isinstance(img_dir, list | tuple) else [img_dir]
    if not files or not all(file and isinstance(file, Place) for file in files):
        raise UserError(f"ann_file must be a path or a list of paths, not {ann_file!r}.")
    if not all(folder is None or isinstance(folder, Place) for folder in folders):
        raise UserError(f"img_dir must be a path or a list of paths, not {img_dir!r}.")
    if len(files) == 1 and len(folders) > 1 and all(folders):  # as a shell expands a glob
        folders = [tuple(map(str, folders))]
    if len(folders) not in (1, len(files)):
        raise UserError(
            f"There are {len(folders)} image folders for {len(files)} label sets. "
            "Give one for each set, in the same order, or one for all."
        )
    return zip(files, folders * len(files))


def _label_paths(given: Place) -> list[str]:
    """Expand a glob, or a list of label files. A list of images stays as it is."""
    paths = expand(given)
    known = (*_WHOLE_SETS, ".xml", *LIST_SUFFIXES, *IMAGE_SUFFIXES)
    if not (paths := [p for p in paths if os.path.isdir(p) or p.lower().endswith(known)]):
        raise UserError(f"{given} is not {_KINDS}.")
    if len(paths) == 1 and _kind(paths[0]) == "list":
        entries = list_entries(paths[0])
        if entries and all(e.lower().endswith((*_WHOLE_SETS, ".xml", ".txt")) for e in entries):
            return read_list(paths[0], suffixes=(*_WHOLE_SETS, ".xml", ".txt"))
    return paths


def _kind(path: str) -> str:
    name = os.path.basename(path).lower()
    if os.path.isdir(path) or name.endswith(_WHOLE_SETS):
        return "whole"
    if name in NAME_FILES:
        return "names"
    if name.endswith(LIST_SUFFIXES):
        return "yolo" if is_label_file(path) else "list"
    return "voc" if name.endswith(".xml") else "image"


def _read_sets(paths: list[str], img_dir: Chosen, split: str) -> Iterator[tuple[str, Labels]]:
    """Yield each set, and its name. Files of one an image, such as a glob's, make one set."""
    kinds = defaultdict(list)
    for path in paths:
        kinds[_kind(path)].append(path)
    if set(kinds) == {"names"}:
        kinds["whole"] = [os.path.dirname(os.path.abspath(path)) for path in paths]
    images = None if img_dir is None else Images.open(img_dir)
    for path in kinds["whole"]:
        yield path, _read_whole(path, images, split)
    for path in kinds["list"]:
        yield path, _read_listed(path, images)
    for kind, read in (("voc", read_voc), ("yolo", read_yolo_files)):
        if files := kinds[kind]:
            where = common_folder(files)
            yield where, read(files, images or images_near(where, where), where, False)
    if kinds["image"] and not (kinds["voc"] or kinds["yolo"] or kinds["whole"]):
        where = common_folder(kinds["image"])
        yield where, _read_beside(list_images(kinds["image"]), where)


def _read_whole(path: str, images: Images | None, split: str) -> Labels:
    if not os.path.isdir(path):
        is_coco = path.lower().endswith(".json")
        return read_coco(path, images) if is_coco else read_yolo_split(Path(path), images, split)
    for name in SPEC_FILES:
        if os.path.isfile(spec := Path(path, name)):
            return read_yolo_split(spec, images, split)
    files = [os.path.join(path, file) for file in find_files(path, (".xml", ".txt", ".json"))]
    xml = [f for f in files if f.lower().endswith(".xml") and not f.endswith(".aux.xml")]
    if xml:
        return read_voc(xml, images or images_near(path, path), path, True)
    text = [f for f in files if f.lower().endswith(".txt") and Path(f).name not in NAME_FILES]
    if any(map(is_label_file, text)):
        return read_yolo_files(text, images or images_near(path, path), path, True)
    coco = [file for file in files if file.lower().endswith(".json")]
    if len(coco) > 1:
        raise UserError(f"{path} holds {len(coco):,} JSON files, such as {coco[0]}. Give one.")
    if coco:
        return read_coco(coco[0], images)
    if beside := [os.path.join(path, file) for file in find_files(path)]:
        return _read_beside(beside, path)
    raise UserError(f"{path} holds no labels. Give {_KINDS}.")


def _read_listed(file: str, images: Images | None) -> Labels:
    """Read the labels of a list's images."""
    root = voc_root(file)
    folder = root and subfolder(root, ["annotations"])
    if not folder:
        return _read_beside(read_list(file, [images.root] if images else []), file)
    entries = list_entries(file)
    stems = [e.rpartition(".")[0] if e.lower().endswith(IMAGE_SUFFIXES) else e for e in entries]
    if not stems:
        raise UserError(f"{file} lists no images.")
    found = locate([f"{stem}.xml" for stem in stems], folder, suffixes=(".xml",))
    xml = require_all(found, stems, file, "Restore its XML file, or correct the list.")
    return read_voc(xml, images or images_near(folder, file), file, False)


def _read_beside(paths: list[str], where: str) -> Labels:
    """Read images' labels from where VOC or YOLO keeps them."""
    if xml := list(filter(None, label_files(paths, ".xml")[0])):
        return read_voc(xml, Images.open(paths), where, True)
    if not any(label_files(paths, ".txt")[0]):
        raise UserError(
            f"{where}: no image has an XML or a text file of labels, beside it or in a labels "
            f"folder. Give {_KINDS}, and these as its images (img_dir, --source-images)."
        )
    return read_yolo_images(paths)
