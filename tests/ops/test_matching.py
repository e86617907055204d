import pytest
import torch
from mmdet.models.task_modules import MaxIoUAssigner
from mmengine.structures import InstanceData

from mmillume.ops import matching
from mmillume.ops.boxes import EMPTY, IGNORED, UNSURE, Boxes
from mmillume.ops.matching import Matches, MatchRule, match, sample


def grid_boxes(*shape):
    corners = torch.randint(8, (*shape, 2)) * 4.0
    return torch.cat([corners, corners + torch.randint(1, 6, (*shape, 2)) * 4], dim=-1)


@pytest.mark.parametrize(
    "rule",
    [
        MatchRule(0.7, 0.3, 0.1, True, 0.5),
        MatchRule(0.5, 0.5, 0.5, False, 0.5),
        MatchRule(0.7, 0.3, 0.0, True, -1),
    ],
)
@pytest.mark.parametrize("chunk", [1, 2**20])
def test_matches_equal_mmdet(either_path, monkeypatch, rule, chunk):
    monkeypatch.setattr(matching, "_CHUNK", chunk)
    monkeypatch.setattr(matching, "_CPU_CHUNK", chunk)
    labels = torch.tensor([0, 1, EMPTY, 1, IGNORED, 0, EMPTY]).repeat(20, 3)
    truth = Boxes(grid_boxes(20, 21), labels, torch.ones(20, 21))
    candidates, usable = grid_boxes(20, 200), torch.rand(20, 200) < 0.9
    found = match(candidates, usable, truth, rule)
    slots = (labels[0] >= 0).nonzero()[:, 0]
    for image, used in enumerate(usable):
        xyxy = truth.xyxy[image]
        expected = MaxIoUAssigner(**rule._asdict()).assign(
            InstanceData(priors=candidates[image, used]),
            InstanceData(bboxes=xyxy[slots], labels=labels[0, slots]),
            InstanceData(bboxes=xyxy[labels[0] == IGNORED]),
        )
        slot, positive, negative = (field[image, used] for field in found)
        assert torch.equal(positive, expected.gt_inds > 0)
        assert torch.equal(negative, expected.gt_inds == 0)
        assert torch.equal(slot[positive], slots[expected.gt_inds[positive] - 1])
    assert not ((found.positive | found.negative) & ~usable).any()


def test_an_unsure_box_is_neither_object_nor_background(either_path):
    xyxy = torch.tensor([[[0.0, 0, 10, 10], [20, 0, 30, 10], [40, 0, 50, 10]]])
    truth = Boxes(xyxy, torch.tensor([[0, UNSURE, EMPTY]]), torch.ones(1, 3))
    found = match(
        xyxy, torch.ones(1, 3, dtype=torch.bool), truth, MatchRule(0.5, 0.5, 0, False, -1)
    )
    assert found.positive.tolist() == [[True, False, False]]
    assert found.negative.tolist() == [[False, False, True]]


def draws(positives, negatives, images=1):
    places = torch.arange(100).expand(images, -1)
    positive = places < positives
    return sample(Matches(places, positive, ~positive & (places < positives + negatives)), 16, 0.25)


@pytest.mark.parametrize(
    ("available", "drawn"),
    [((30, 50), (4, 12)), ((1, 50), (1, 15)), ((30, 2), (4, 2)), ((0, 0), (0, 0))],
)
def test_sampling_keeps_the_quotas(available, drawn):
    index, found = draws(*available)
    assert (found.positive.sum(), found.negative.sum()) == drawn
    assert len(index.unique()) == 16
    assert torch.equal(found.slot, index)


def test_sampling_is_uniform():
    index, _ = draws(20, 60, images=2000)
    share = index.flatten().bincount(minlength=100) / 2000
    assert (share[:80] - 0.2).abs().max() < 0.04
    assert share[80:].sum() == 0
