import json
import shutil

import cv2
import pytest

from mmillume.datasets.fingerprint import changes, fingerprint
from mmillume.datasets.paired import PairedDataset
from mmillume.datasets.unlabelled import UnlabelledImages

SCENE = {name: ((400, 300), [("cat", (8, 4, 24, 20))]) for name in ("a.bmp", "b.bmp", "c.png")}


@pytest.fixture
def changed(write_scene, open_labelled, tmp_path):
    """Says what has changed in tmp_path/data since this fixture wrote it."""
    write_scene(SCENE, folder="data/source")
    write_scene(SCENE, folder="data/target")

    def build(root):
        source = open_labelled((root / "source/labels.json", root / "source/images"), ["cat"])
        return PairedDataset(source, UnlabelledImages(str(root / "target/images"), []))

    saved = json.loads(json.dumps(fingerprint(build(tmp_path / "data"))))

    def compare(folder="data"):
        paired = build(tmp_path / folder)
        return changes(saved, fingerprint(paired), paired)

    return compare


def test_a_copy_elsewhere_is_the_same_data(changed, tmp_path):
    shutil.copytree(tmp_path / "data", tmp_path / "copy", copy_function=shutil.copy)
    assert changed("copy") == []


def test_a_moved_box(changed, tmp_path):
    coco = json.loads((path := tmp_path / "data/source/labels.json").read_text())
    coco["annotations"][1]["bbox"][0] += 1
    path.write_text(json.dumps(coco))
    (line,) = changed()
    assert line.startswith("the labels of 1 of the source images") and line.endswith("b.bmp")


def test_a_repainted_and_an_added_image(changed, tmp_path):
    path = str(tmp_path / "data/source/images/b.bmp")
    cv2.imwrite(path, cv2.rectangle(cv2.imread(path), (50, 50), (80, 80), (1, 2, 3), -1))
    added = shutil.copy(path, tmp_path / "data/target/images/new.bmp")
    assert changed() == [
        f"1 of the source images have changed, such as {path}",
        f"there are 4 target images, not 3; 1 are new, such as {added}",
    ]
