"""``mmillume.load``, and what ``detect`` builds on it: thresholds, large frames and data sets."""

import subprocess
import sys

import cv2
import numpy as np
import pytest
from PIL import Image

import mmillume
from mmillume.datasets.labels import read_labels
from mmillume.datasets.resize import Resize
from mmillume.errors import UserError
from mmillume.evaluation import Detections
from mmillume.inference.detect import detect
from mmillume.inference.export import export
from mmillume.inference.frames import FrameDetector
from mmillume.inference.model import Model


class Squares(FrameDetector):
    """Finds white squares of 8 px or more, and is sure only of those near 20 px."""

    classes, thresholds = ("square",), None
    prepare = Resize(100, 100, enlarge=False, frame=(100, 100))

    def run(self, image):
        stats = cv2.connectedComponentsWithStats((image[..., 0] > 127).astype(np.uint8))[2][1:]
        stats = stats[stats[:, 2:4].min(1) >= 8].astype(np.float32)
        scores = 0.95 * np.exp(-(np.log(stats[:, 2:4].max(1) / 20) ** 2))
        boxes = np.hstack([stats[:, :2], stats[:, :2] + stats[:, 2:4]])
        return Detections(boxes, np.zeros(len(boxes), int), scores)


def test_a_wider_view_is_cut_up_and_a_sharper_one_is_shrunk():
    tile = np.zeros((100, 100, 3), np.uint8)
    tile[10:30, 15:35] = tile[60:80, 70:90] = 255
    wider, sharper = np.tile(tile, (10, 10, 1)), tile.repeat(10, axis=0).repeat(10, axis=1)
    found = [Model(Squares(), None, None)(image) for image in (wider, sharper)]
    assert [(len(result), result.tile) for result in found] == [(200, 1), (2, None)]
    assert sorted(found[1].boxes.tolist()) == [[150, 100, 350, 300], [700, 600, 900, 800]]
    assert len(Model(Squares(), None, False)(wider)) == 0
    counts = [len(Model(Squares(), None, word)(wider)) for word in ("auto", "on", "off")]
    assert counts == [200, 200, 0] and Model(Squares(), None, "on")(sharper).tile == 1


def test_every_kind_of_image_gives_the_same_result(exported, tiny_data):
    model, path = mmillume.load(exported, threshold=0.05), tiny_data / "val/1.png"
    first, *others = model([path, cv2.imread(str(path)), Image.open(path)])
    assert len(first) and all(np.array_equal(first.boxes, other.boxes) for other in others)
    for silenced in model.classes:
        assert model(path, {silenced: 1}).names == [n for n in first.names if n != silenced]
    with pytest.raises(UserError, match="no class 'green'"):
        model(path, {"green": 0.5})


def test_an_onnx_model_has_the_thresholds_and_needs_no_torch(exported, tiny_data, tmp_path):
    thresholds = mmillume.load(exported).thresholds
    assert mmillume.load(exported.with_suffix(".onnx")).thresholds == thresholds
    assert set(thresholds.values()) != {0.5}
    command = [sys.executable, "-X", "importtime", "-c", "import mmillume.cli; mmillume.cli.main()"]
    command += ["detect", exported.with_suffix(".onnx"), tiny_data / "val", "--out", tmp_path]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr.split()
    assert "onnxruntime" in imports and "torch" not in imports


@pytest.mark.parametrize("format", ["coco", "yolo", "voc"])
def test_a_data_set_reads_back_as_the_models_objects(format, exported, tiny_data, tmp_path):
    model, image = mmillume.load(exported, threshold=0.1), tiny_data / "val/1.png"
    outcome = detect(exported, image, tmp_path, format=format, threshold=0.1)
    wanted, read = model(image), read_labels(str(outcome.data_set), None)
    assert len(wanted) and [read.names[label] for label in read.category] == wanted.names
    np.testing.assert_allclose(read.boxes, wanted.boxes, atol=0.02)


def test_the_pictures_that_it_drew_are_not_read_again(exported, tiny_data, tmp_path):
    Image.open(tiny_data / "val/1.png").save(tmp_path / "a.png")
    assert [detect(exported, tmp_path, tmp_path / out).images for out in "ab"] == [1, 1]


def test_an_export_without_onnx_leaves_no_earlier_one(exported, trained_checkpoint, tmp_path):
    (tmp_path / "model.onnx").write_bytes(exported.with_suffix(".onnx").read_bytes())
    list(export(trained_checkpoint, tmp_path / "model.pth", onnx=False, force=True))
    assert [path.name for path in tmp_path.iterdir()] == ["model.pth"]
