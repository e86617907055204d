import json

import cv2
import numpy as np
import pytest


def write_rectangles(root):
    """The data that the stored models were trained on: red and blue rectangles on noise."""
    random, images, boxes = np.random.RandomState(0), [], []
    for split in ("source", "target"):
        (root / split).mkdir()
        for index in range(8):
            image = random.randint(64, 192, (64, 96, 3)).astype(np.uint8)
            for label, left in enumerate(random.permutation([0, 48]).tolist()):
                x, y, width, height = random.randint([0, 0, 16, 16], [16, 32, 32, 32]).tolist()
                image[y : y + height, left + x : left + x + width, 2 - 2 * label] = 255
                if split == "source":
                    bbox = [left + x, y, width, height]
                    boxes.append(dict(id=len(boxes), image_id=index, category_id=label, bbox=bbox))
            cv2.imwrite(str(root / split / f"{index}.png"), image)
    images = [dict(id=index, file_name=f"{index}.png") for index in range(8)]
    categories = [dict(id=0, name="red"), dict(id=1, name="blue")]
    coco = dict(images=images, annotations=boxes, categories=categories)
    (root / "source.json").write_text(json.dumps(coco))


@pytest.fixture
def rectangles(tmp_path, monkeypatch):
    """Work in a folder that holds that data, under the names that the stored config uses."""
    write_rectangles(tmp_path)
    monkeypatch.chdir(tmp_path)
    return tmp_path
