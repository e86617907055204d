import math

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from mmillume.errors import UserError
from mmillume.ops.boxes import EMPTY, IGNORED, Boxes
from mmillume.recipe.referee import Referee

# Three patches side by side: red, green and blue.
IMAGE = torch.eye(3).repeat_interleave(64, dim=1)[None, :, None].expand(-1, -1, 64, -1)
SIZES = torch.tensor([[64, 192]])


def on_patches(patches, labels, scores=None):
    xyxy = torch.tensor([[64.0 * patch, 0, 64 * (patch + 1), 64] for patch in patches])
    return Boxes(xyxy[None], torch.tensor([labels]), torch.tensor([scores or [1.0] * len(labels)]))


@pytest.fixture
def referee(tiny_dino):
    """One that sees colours, and has met class 0 in red and class 1 in green."""
    made = Referee(3, torch.device("cpu"), torch.float32, tiny_dino, temperature=0.5)
    made.dino = lambda images, grid: F.pad(F.avg_pool2d(images, 16), (0, 0, 0, 0, 0, 125))
    made.learn(IMAGE, SIZES, on_patches([0, 1, 2, 2], [0, 1, IGNORED, EMPTY]))
    return made


def test_an_objects_score_moves_to_the_class_that_it_looks_like(referee):
    found = on_patches([0, 0, 1, 1, 1], [0, 1, 0, 1, EMPTY], [0.2, 0.4, 0.1, 0.1, 0.9])
    judged, odds = referee(IMAGE, SIZES, found), math.exp(2)
    red, green = 0.2 * odds / (0.2 * odds + 0.4), odds / (odds + 1)
    expected = [0.6 * red, 0.6 * (1 - red), 0.2 * (1 - green), 0.2 * green, 0]
    assert judged.scores[0].tolist() == pytest.approx(expected, abs=1e-6)
    assert_close(judged[:2], found[:2])


def test_a_detection_without_a_rival_keeps_its_score(referee):
    found = on_patches([0, 1], [1, 1], [0.7, 0.3])
    assert_close(referee(IMAGE, SIZES, found).scores, found.scores)


def test_a_class_that_it_has_not_met_is_not_held_back(referee):
    found = on_patches([0, 0], [0, 2], [0.2, 0.5])
    assert_close(referee(IMAGE, SIZES, found).scores, found.scores)
    referee.sums.zero_()
    found = on_patches([0, 0], [0, 1], [0.2, 0.5])
    assert_close(referee(IMAGE, SIZES, found).scores, found.scores)


def test_no_score_passes_1(referee):
    scores = referee(IMAGE, SIZES, on_patches([0, 0], [0, 1], [0.9, 0.9])).scores
    assert scores.sum() == pytest.approx(1)


def test_a_cpu_describes_an_image_once_whatever_its_padding(tiny_dino):
    made = Referee(2, torch.device("cpu"), torch.float32, tiny_dino)
    image, truth = torch.rand(1, 3, 64, 192), on_patches([0, 2], [0, 1])
    plain = Referee(2, torch.device("cpu"), torch.float32, tiny_dino)
    plain.once = None
    plain.learn(image, SIZES, truth)
    made.learn(image, SIZES, truth)
    made.dino = None
    made.learn(F.pad(image, (0, 32, 0, 16)), SIZES, truth)
    assert_close(made.sums, 2 * plain.sums)


def test_wrong_weights_are_named(tmp_path):
    torch.save({"conv1.weight": torch.ones(1)}, tmp_path / "resnet.pth")
    for name, message in [("resnet.pth", "is not"), ("absent.pth", "no file.*referee = None")]:
        with pytest.raises(UserError, match=rf"referee\.weights.*{message}"):
            Referee(2, torch.device("cpu"), torch.float32, str(tmp_path / name))
