"""Writing images and their boxes as a COCO, YOLO or VOC data set. This imports no torch."""

import json
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import cv2
import numpy as np
import yaml
from lxml import etree
from numpy.typing import ArrayLike

from mmillume.datasets.images import IMAGE_SUFFIXES, read_header
from mmillume.datasets.text import fold
from mmillume.errors import UserError
from mmillume.paths import atomic_write

# What each format puts in its folder: first the labels to read back, then the images.
FORMATS = {
    "coco": ("annotations.json", "images"),
    "yolo": ("data.yaml", "images", "labels", "train.txt"),
    "voc": ("Annotations", "JPEGImages", "ImageSets", "labelmap.txt"),
}


class _Entry(NamedTuple):
    file: PurePosixPath  # under the images' folder
    width: int
    height: int
    boxes: np.ndarray  # (N, 4)
    labels: np.ndarray  # (N,)
    scores: np.ndarray | None


class DatasetWriter:
    """Gathers a data set in ``out``, in one of ``FORMATS``. It replaces files without asking."""

    def __init__(self, out: str | Path, format: str, classes: Sequence[str]) -> None:
        if format not in FORMATS:
            raise UserError(f"There is no label format {format!r}. Choose {', '.join(FORMATS)}.")
        self.out, self.format, self.classes = Path(out), format, list(classes)
        self.images = self.out / FORMATS[format][1] / ("train" if format == "yolo" else "")
        self._entries: dict[str, _Entry] = {}

    def add(
        self,
        name: str,
        image: str | Path | np.ndarray,
        boxes: ArrayLike,
        labels: ArrayLike,
        scores: ArrayLike | None = None,
    ) -> Path:
        """Copy in a file, or save BGR pixels as a JPEG, and return where it went.

        ``name`` is a relative path, and ``boxes`` are (N, 4) x1, y1, x2, y2 in upright pixels.
        """
        parts = [part.lstrip(".") for part in PurePosixPath(name).parts]  # none hidden or upwards
        stem = "/".join(part for part in parts if part.strip("/"))
        stem = stem.rpartition(".")[0] if stem.lower().endswith(IMAGE_SUFFIXES) else stem
        suffix = ".jpg" if isinstance(image, np.ndarray) else Path(image).suffix
        while fold(stem) in self._entries:  # a.jpg and a.png need a label file each
            stem += "_" + suffix[1:]
        file = PurePosixPath(stem + suffix)
        with atomic_write(self.images / file) as partial:
            if isinstance(image, np.ndarray):
                height, width = image.shape[:2]
                partial.write_bytes(cv2.imencode(".jpg", image)[1].tobytes())
            else:
                width, height = read_header(image)[:2]
                shutil.copyfile(image, partial)
        corners = np.asarray(boxes, float).reshape(-1, 4).clip(0, [width, height] * 2).round(2)
        keep = (corners[:, 2:] > corners[:, :2]).all(1)
        kept_scores = None if scores is None else np.asarray(scores, float)[keep]
        entry = _Entry(file, width, height, corners[keep], np.asarray(labels)[keep], kept_scores)
        self._entries[fold(stem)] = entry
        return self.images / file

    def close(self) -> Path:
        """Write the labels, and return the path that ``--source`` takes."""
        write = dict(coco=self._coco, yolo=self._yolo, voc=self._voc)[self.format]
        write(list(self._entries.values()))
        return self.out / FORMATS[self.format][0]

    def _coco(self, entries: list[_Entry]) -> None:
        images: list[dict] = []
        objects: list[dict] = []
        for number, (file, width, height, boxes, labels, scores) in enumerate(entries, 1):
            images.append(dict(id=number, file_name=str(file), width=width, height=height))
            for row, (x1, y1, x2, y2) in enumerate(boxes.tolist()):
                bbox = [x1, y1, round(x2 - x1, 2), round(y2 - y1, 2)]
                entry = dict(id=len(objects) + 1, image_id=number, category_id=int(labels[row]) + 1)
                shape = dict(bbox=bbox, area=round(bbox[2] * bbox[3], 4), segmentation=[])
                score = {} if scores is None else dict(score=round(float(scores[row]), 4))
                objects.append({**entry, **shape, "iscrowd": 0, **score})
        names = [dict(id=n, name=name, supercategory="") for n, name in enumerate(self.classes, 1)]
        data = dict(info={}, licenses=[], categories=names, images=images, annotations=objects)
        self._save("annotations.json", [json.dumps(data)])

    def _yolo(self, entries: list[_Entry]) -> None:
        for file, width, height, boxes, labels, _ in entries:
            low, high = boxes[:, :2] / (width, height), boxes[:, 2:] / (width, height)
            rows = zip(labels.tolist(), np.hstack([(low + high) / 2, high - low]).tolist())
            lines = (f"{label} " + " ".join(f"{x:.8f}" for x in box) for label, box in rows)
            self._save(f"labels/train/{file.with_suffix('.txt')}", lines)
        # With "./", Ultralytics takes a line as relative to the list.
        self._save("train.txt", (f"./images/train/{entry.file}" for entry in entries))
        spec = dict(train="train.txt", names=dict(enumerate(self.classes)))
        self._save("data.yaml", [yaml.safe_dump(spec, allow_unicode=True, sort_keys=False).strip()])

    def _voc(self, entries: list[_Entry]) -> None:
        for file, width, height, boxes, labels, _ in entries:
            root = _fill(etree.Element("annotation"), folder="JPEGImages", filename=file)
            _fill(etree.SubElement(root, "size"), width=width, height=height, depth=3)
            for (x1, y1, x2, y2), label in zip(boxes.tolist(), labels.tolist()):
                item = etree.SubElement(root, "object")
                _fill(item, name=self.classes[label], truncated=0, difficult=0)
                # VOC's corners are inclusive, so a box is at least a pixel wide.
                xmin, ymin = min(round(x1 + 1, 2), x2), min(round(y1 + 1, 2), y2)
                _fill(etree.SubElement(item, "bndbox"), xmin=xmin, ymin=ymin, xmax=x2, ymax=y2)
            text = etree.tostring(root, encoding="unicode", pretty_print=True).strip()
            self._save(f"Annotations/{file.with_suffix('.xml')}", [text])
        self._save("ImageSets/Main/default.txt", (str(e.file.with_suffix("")) for e in entries))
        self._save("labelmap.txt", (f"{name}:::" for name in self.classes))

    def _save(self, name: str, lines: Iterable[str]) -> None:
        with atomic_write(self.out / name) as partial:
            text = "".join(line + "\n" for line in lines)
            partial.write_bytes(text.encode("utf-8", "surrogateescape"))


def _fill(element: etree._Element, **children: object) -> etree._Element:
    for tag, value in children.items():
        text = str(value).encode("utf-8", "surrogateescape").decode("utf-8", "replace")
        etree.SubElement(element, tag).text = text
    return element
