import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO

from mmillume.datasets.labels.write import FORMATS, DatasetWriter

CLASSES = ["no", "R&D <1>: x", "猫", "unused"]


@pytest.mark.parametrize("form", FORMATS)
def test_a_written_set_reads_back_wherever_it_is_moved(form, tree, read):
    tree("in/a.png", "in/a.jpg", "in/x/é b.png")
    turned = Image.new("RGB", (50, 80))
    turned.getexif()[274] = 6
    turned.save("in/turned.jpg", exif=turned.getexif())
    rng, writer, expected = np.random.default_rng(0), DatasetWriter("out", form, CLASSES), {}
    inputs = {name: f"in/{name}" for name in ("a.png", "a.jpg", "x/é b.png", "turned.jpg")}
    inputs |= {"v.mp4/000012": np.zeros((50, 80, 3), np.uint8), "../../up.png": "in/a.png"}
    for count, (name, image) in enumerate(inputs.items()):
        low = rng.uniform(0, 25, (count, 2))
        boxes = np.hstack([low, low + rng.uniform(1, (55, 25), (count, 2))]).round(2)
        labels = rng.integers(0, 3, count)
        file = writer.add(name, image, boxes, labels, rng.random(count))
        objects = [(CLASSES[label], *box) for label, box in zip(labels, boxes.tolist())]
        expected[f"moved/{file.relative_to('out').as_posix()}"] = objects
    labels = writer.close().relative_to("out")
    Path("out").rename("moved")
    assert sorted(path.name for path in Path("moved").iterdir()) == sorted(FORMATS[form])
    assert len(expected) == len(inputs)
    assert read("moved" / labels) == read("moved", split="val") == expected


def test_pycocotools_reads_the_coco_file(tree):
    tree("a.png")
    writer = DatasetWriter("out", "coco", CLASSES)
    writer.add("a.png", "a.png", [[-4, 10, 32, 30], [90, 0, 95, 9]], [2, 0], [0.5, 0.9])
    coco = COCO(writer.close())
    [found] = coco.anns.values()
    assert (found["bbox"], found["area"], found["score"]) == ([0, 10, 32, 20], 640, 0.5)
    assert coco.cats[found["category_id"]]["name"] == "猫"
    assert coco.imgs[found["image_id"]] == dict(id=1, file_name="a.png", width=80, height=50)


def test_reading_and_writing_import_no_torch():
    code = "import sys, mmillume.datasets.labels.write; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
