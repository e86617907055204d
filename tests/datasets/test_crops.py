import cv2
import numpy as np
import pytest
import torch

from mmillume.datasets import base, cache
from mmillume.datasets.crops import choose_window, cut_labels
from mmillume.datasets.paired import Draw, PairedDataset, pack_batch
from mmillume.errors import UserError

SQUARES = [(x, y, x + 20, y + 20) for x in range(10, 800, 70) for y in range(10, 600, 90)]


@pytest.fixture
def frame(write_scene):
    """One 800x600 frame whose only white pixels are its objects."""
    paths = write_scene({"a.png": ((800, 600), [("cat", box) for box in SQUARES])})
    image = np.zeros((600, 800, 3), np.uint8)
    for left, top, right, bottom in SQUARES:
        image[top:bottom, left:right] = 255
    cv2.imwrite(str(paths[1] / "a.png"), image)
    return paths


@pytest.mark.parametrize("tile", [0.5, 1.0, 1.5])
def test_boxes_sit_on_their_objects_at_the_frames_scale(tile, frame, open_labelled, image_pipeline):
    paired = PairedDataset(open_labelled(frame, ["cat"], image_pipeline(96, 128, tile=tile)))
    assert len(paired) == round(800 * 600 * tile**2 / (96 * 128))
    whole = 0
    for seed in range(8):
        item = paired[Draw(0, seed)]
        sample, painted = item["data_samples"], torch.zeros(96, 128, dtype=torch.bool)
        objects = sample.gt_instances.bboxes
        for x1, y1, x2, y2 in torch.cat([objects, sample.ignored_instances.bboxes]).round().int():
            painted[y1:y2, x1:x2] = True
        assert (painted != (item["inputs"][0] > 127)).sum() <= 0.1 * painted.sum()
        areas = (objects[:, 2:] - objects[:, :2]).prod(1) / (20 * tile) ** 2
        assert all(0.49 < area < 1.02 for area in areas)
        whole += any(area > 0.98 for area in areas)
    assert whole >= 6


def test_a_draw_decides_the_window_and_a_frame_is_decoded_once(
    frame, open_labelled, image_pipeline, monkeypatch
):
    decoded, decode = [], base.decode
    monkeypatch.setattr(base, "decode", lambda path: decoded.append(path) or decode(path))
    monkeypatch.setattr(cache, "_SPARE_BYTES", 0)
    paired = PairedDataset(open_labelled(frame, ["cat"], image_pipeline(96, 128, tile=1.0)))
    first, other, again = (paired[Draw(0, seed)] for seed in (1, 2, 1))
    assert torch.equal(first["inputs"], again["inputs"])
    assert not torch.equal(first["inputs"], other["inputs"])
    assert len(decoded) == 1
    x, y = other["data_samples"].corner
    assert np.array_equal(other["inputs"][0], decode(decoded[0])[y : y + 96, x : x + 128, 0])
    assert pack_batch([other])["paths"] == [f"{decoded[0]} at {x},{y}"]


def test_scoring_sees_the_whole_frame(frame, open_labelled, image_pipeline):
    item = open_labelled(frame, ["cat"], image_pipeline(96, 128, tile=0.5), test_mode=True)[0]
    assert item["inputs"].shape == (3, 300, 400) and item["data_samples"].window == (128, 96)
    assert item["data_samples"].gt_instances.bboxes.tolist() == [list(box) for box in SQUARES]


def test_a_cut_object_is_kept_ignored_or_dropped():
    boxes = [
        (90, 0, 130, 10),
        (70, 0, 110, 10),
        (0, 0, 100, 10),
        (0, 0, 900, 900),
        (110, 0, 120, 9),
    ]
    truth = dict(
        gt_bboxes=np.array(boxes, np.float32),
        gt_bboxes_labels=np.arange(5),
        gt_ignore_flags=np.arange(5) == 4,
    )
    cut = cut_labels(truth, np.array([100, 0, 200, 100]))
    assert cut["gt_bboxes_labels"].tolist() == [0, 1, 3, 4]
    assert cut["gt_ignore_flags"].tolist() == [False, True, False, True]
    assert cut["gt_bboxes"][[0, 2]].tolist() == [[0, 0, 30, 10], [0, 0, 100, 100]]


def test_a_lone_object_is_mostly_in_the_window():
    np.random.seed(0)
    size, side, lone = (
        np.array([8000, 6000]),
        np.array([500, 400]),
        np.array([[10, 3000, 40, 3030]]),
    )
    windows = np.array([choose_window(size, side, lone) for _ in range(200)])
    assert (windows >= 0).all() and (windows[:, 2:] <= size).all()
    inside = (windows[:, :2] <= lone[:, :2]) & (windows[:, 2:] >= lone[:, 2:])
    assert 0.7 < inside.all(1).mean() < 0.9


def test_a_targets_labels_never_choose_its_windows(frame, open_labelled, image_pipeline):
    labelled = open_labelled(frame, ["cat"], image_pipeline(96, 128, tile=1.0))
    with pytest.raises(UserError, match="must be UnlabelledImages"):
        PairedDataset(labelled, labelled)
