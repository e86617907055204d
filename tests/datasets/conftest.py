"""Writers of small labelled folders. A scene is {file name: ((width, height), objects)}, and an
object is (class name, half-open box) with an optional third item, 'crowd' or 'difficult'."""

import json
from pathlib import Path
from xml.sax.saxutils import escape

import numpy as np
import pytest
from mmengine import DefaultScope
from PIL import Image

from mmillume.datasets.labelled import LabelledImages


@pytest.fixture(autouse=True)
def _isolated(tmp_path, monkeypatch):
    monkeypatch.setenv("MMILLUME_CACHE_DIR", str(tmp_path / "cache"))
    with DefaultScope.overwrite_default_scope("mmdet"):
        yield


def _write_coco(root, scene, names):
    images, annotations = [], []
    for number, (file, ((width, height), objects)) in enumerate(scene.items()):
        images.append(dict(id=number * 3, file_name=file, width=width, height=height))
        for name, (x1, y1, x2, y2), *kind in objects:
            annotations.append(
                dict(
                    id=len(annotations),
                    image_id=number * 3,
                    category_id=names.index(name) * 5,
                    bbox=[x1, y1, x2 - x1, y2 - y1],
                    iscrowd=int(kind == ["crowd"]),
                    difficult=int(kind == ["difficult"]),
                )
            )
    categories = [dict(id=number * 5, name=name) for number, name in enumerate(names)]
    data = dict(images=images, annotations=annotations, categories=categories)
    (root / "labels.json").write_text(json.dumps(data, ensure_ascii=False), "utf-8")
    return root / "labels.json"


def _write_voc(root, scene, names):
    for file, ((width, height), objects) in scene.items():
        text = f"<annotation>\n<size><width>{width}</width><height>{height}</height></size>\n"
        for name, (x1, y1, x2, y2), *kind in objects:
            text += (
                f"<object><name>{escape(name)}</name><difficult>{len(kind)}</difficult>"
                f"<bndbox><xmin>{x1 + 1}</xmin><ymin>{y1 + 1}</ymin>"
                f"<xmax>{x2}</xmax><ymax>{y2}</ymax></bndbox></object>\n"
            )
        _write_text((root / "xml" / file).with_suffix(".xml"), text + "</annotation>\n")
    return root / "xml"


def _write_yolo(root, scene, names):
    for file, ((w, h), objects) in scene.items():
        rows = [
            f"{names.index(name)} {(x1 + x2) / 2 / w} {(y1 + y2) / 2 / h} "
            f"{(x2 - x1) / w} {(y2 - y1) / h}\n"
            for name, (x1, y1, x2, y2) in objects
        ]
        _write_text((root / "labels" / file).with_suffix(".txt"), "".join(rows))
    listed = json.dumps(names, ensure_ascii=False)
    _write_text(root / "data.yaml", f"train: images\nval: images\nnames: {listed}\n")
    return root / "data.yaml"


def _write_text(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, "utf-8")


@pytest.fixture
def write_scene(tmp_path):
    """Write a scene's images (no two alike) and labels. Returns (ann_file, img_dir)."""
    rng = np.random.default_rng(0)

    def write(scene, form="coco", names=None, folder="data"):
        root = tmp_path / folder
        for file, (size, _) in scene.items():
            (root / "images" / file).parent.mkdir(parents=True, exist_ok=True)
            pixels = rng.integers(0, 256, (3, 3, 3), np.uint8)
            Image.fromarray(pixels).resize(size).save(root / "images" / file)
        names = names or sorted({item[0] for _, objects in scene.values() for item in objects})
        writer = dict(coco=_write_coco, voc=_write_voc, yolo=_write_yolo)[form]
        return writer(root, scene, list(names)), root / "images"

    return write


@pytest.fixture
def image_pipeline():
    def make(short_side=1000, long_side=None, enlarge=False, **options):
        options |= dict(short_side=short_side, long_side=long_side, enlarge=enlarge)
        return [
            dict(type="LoadImageFromFile", color_type="unchanged"),
            dict(type="PrepareImage", **options),
            dict(type="PackDetInputs"),
        ]

    return make


@pytest.fixture
def open_labelled(image_pipeline):
    def build(paths, classes=("cat", "dog"), pipeline=None, **options):
        return LabelledImages(*map(str, paths), classes, pipeline or image_pipeline(), **options)

    return build


@pytest.fixture
def objects_of():
    """Return {file name: [(class name, box)]} of a dataset's items, ignore regions left out."""

    def collect(dataset):
        found = {}
        for index in range(len(dataset)):
            sample = dataset[index]["data_samples"]
            truth = sample.gt_instances
            found[Path(sample.img_path).name] = [
                (dataset.classes[label], tuple(round(value, 2) for value in box))
                for label, box in zip(truth.labels.tolist(), truth.bboxes.tolist())
            ]
        return found

    return collect
