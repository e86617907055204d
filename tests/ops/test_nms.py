from contextlib import nullcontext

import pytest
import torch
import torchvision

from mmillume.ops.boxes import EMPTY, Boxes
from mmillume.ops.graphs import graph_kernels
from mmillume.ops.nms import nms, triton_problem


def crowd(images, slots, classes=1, extent=100, whole=True):
    """Overlapping boxes with tied scores. Whole coordinates also make overlaps tie exactly."""
    corners = torch.rand(images, slots, 2) * extent
    xyxy = torch.cat([corners, corners + torch.rand(images, slots, 2) * 40], dim=2)
    labels = torch.randint(classes, (images, slots))
    labels[torch.rand(images, slots) < 0.1] = EMPTY
    scores = torch.randint(1, 50, (images, slots)) / 50
    return Boxes((xyxy / 4).round() * 4 if whole else xyxy, labels, scores)


def torchvision_survivors(xyxy, labels, scores, threshold):
    order = sorted(range(len(scores)), key=(-scores).tolist().__getitem__)
    ranks = torch.tensor(order).argsort().float()
    kept = []
    for label in set(labels.tolist()) - {EMPTY}:
        members = (labels == label).nonzero()[:, 0]
        kept += members[torchvision.ops.nms(xyxy[members], -ranks[members], threshold)].tolist()
    return sorted(kept, key=ranks.tolist().__getitem__)


def nms_on(device, boxes, threshold, limit):
    with graph_kernels() if device.type == "cuda" else nullcontext():
        return nms(Boxes(*(field.to(device) for field in boxes)), threshold, limit)


def check(boxes, threshold, limit, device):
    found = nms_on(device, boxes, threshold, limit)
    slots = boxes.labels.shape[1]
    assert found.labels.shape[1] == (slots if limit < 0 else min(limit, slots))
    for image, fields in enumerate(zip(*boxes)):
        kept = torchvision_survivors(*fields, threshold)[: found.labels.shape[1]]
        for actual, field, padding in zip(found, fields, (0, EMPTY, 0)):
            assert torch.equal(actual[image, : len(kept)].cpu(), field[kept])
            assert (actual[image, len(kept) :] == padding).all()


@pytest.mark.parametrize("slots", [1, 7, 128, 129, 700])
@pytest.mark.parametrize("limit", [1, 100, 300, -1])
def test_equals_torchvision_with_ties(device, slots, limit):
    check(crowd(3, slots, classes=3), 0.5, limit, device)


@pytest.mark.parametrize("threshold", [0.0, 0.3, 0.7, 1.0])
def test_equals_torchvision_on_fractional_boxes(device, threshold):
    check(crowd(2, 500, whole=False), threshold, 300, device)


@pytest.mark.parametrize("extent", [40, 1000])
def test_equals_torchvision_on_12000_boxes(device, extent):
    check(crowd(2, 12_000, extent=extent), 0.5, 2000, device)


def test_an_image_without_candidates_keeps_none(device):
    boxes = crowd(3, 40)
    boxes.labels[1] = EMPTY
    check(boxes, 0.5, 10, device)


def test_a_suppressed_box_suppresses_no_other(device):
    left = torch.arange(300.0)[None] * 2  # each overlaps only its neighbours enough
    xyxy = torch.stack([left, left * 0, left + 10, left * 0 + 10], dim=2)
    chain = Boxes(xyxy, torch.zeros(1, 300, dtype=torch.long), 1 - left / 1000)
    found = nms_on(device, chain, 0.5, 150)
    assert torch.equal(found.xyxy.cpu(), xyxy[:, ::2])


@pytest.mark.gpu
def test_the_gpu_uses_the_triton_kernel():
    assert triton_problem() is None
