"""The stand-ins, called through mmcv's own wrappers, against their definitions."""

import math
from contextlib import contextmanager
from importlib import import_module
from itertools import product

import mmcv.ops
import pytest
import torch
from mmcv.ops import multi_scale_deform_attn as deformable
from mmdet.models.losses import focal_loss

from mmillume.compat.mmcv_ops import operator


class StandIns:
    def __getattr__(self, name):
        return operator(name)


@contextmanager
def stand_ins():
    """Make mmcv's wrappers call the stand-ins, even where a compiled mmcv is installed."""
    with pytest.MonkeyPatch.context() as patch:
        for name in ("nms", "roi_align", "focal_loss", "multi_scale_deform_attn"):
            patch.setattr(import_module(f"mmcv.ops.{name}"), "ext_module", StandIns())
        yield


def random_boxes(count, low, high, longest):
    corners = low + (high - low) * torch.rand(count, 2)
    return torch.cat([corners, corners + longest * torch.rand(count, 2)], dim=1)


def plain_nms(boxes, scores, threshold, offset):
    def area(x1, y1, x2, y2):
        return max(0, x2 - x1 + offset) * max(0, y2 - y1 + offset)

    def iou(a, b):
        shared = area(*map(max, a[:2], b[:2]), *map(min, a[2:], b[2:]))
        return shared / (area(*a) + area(*b) - shared)

    boxes, kept = boxes.tolist(), []
    for index in scores.argsort(descending=True).tolist():
        if all(iou(boxes[index], boxes[other]) <= threshold for other in kept):
            kept.append(index)
    return kept


def plain_roi_align(features, rois, size, scale, ratio, mode, aligned):
    """Each bin is the mean of bilinear samples; one over a pixel outside the map counts as 0."""

    def weights(start, end, bins, length):
        extent = end - start if aligned else max(end - start, 1)
        samples = ratio or math.ceil(extent / bins)
        matrix = torch.zeros(bins, length, dtype=features.dtype)
        for cell, sample in product(range(bins), range(samples)):
            place = start + (cell + (sample + 0.5) / samples) * extent / bins
            if -1 <= place <= length:
                distance = (torch.arange(length) - min(max(place, 0), length - 1)).abs()
                matrix[cell] += (1 - distance).clamp(min=0) / samples
        return matrix

    pooled, (height, width) = [], features.shape[2:]
    for image, *box in rois.tolist():
        x1, y1, x2, y2 = (value * scale - 0.5 * aligned for value in box)
        rows, columns = weights(y1, y2, size[0], height), weights(x1, x2, size[1], width)
        pooled.append(rows @ features[int(image)] @ columns.T)
    return torch.stack(pooled)


def pool_and_differentiate(function, ratio, aligned, count=20):
    """The output and the input's gradient, for boxes that are tiny, large and partly outside."""
    torch.manual_seed(1)
    features = torch.randn(2, 3, 11, 14, requires_grad=True)
    boxes = torch.cat([random_boxes(count, -12, 50, 40), random_boxes(count, 0, 40, 3)])
    rois = torch.cat([torch.randint(2, (len(boxes), 1)), boxes], dim=1)
    output = function(features, rois, (3, 4), 0.25, ratio, "avg", aligned)
    return output, *torch.autograd.grad(output, features, torch.randn_like(output))


roi_settings = pytest.mark.parametrize("ratio, aligned", list(product([0, 2], [True, False])))
nms_settings = pytest.mark.parametrize("threshold, offset", list(product([0.3, 0.5, 0.7], [0, 1])))


@nms_settings
def test_nms_is_greedy_suppression(threshold, offset):
    boxes, scores = random_boxes(150, 0, 20, 20), torch.rand(150)
    with stand_ins():
        found, kept = mmcv.ops.nms(boxes, scores, threshold, offset)
    assert kept.tolist() == plain_nms(boxes, scores, threshold, offset)
    assert len(kept) < 150
    assert torch.equal(found, torch.cat([boxes, scores[:, None]], dim=1)[kept])


@roi_settings
def test_roi_align_follows_its_definition(ratio, aligned):
    with stand_ins():
        found = pool_and_differentiate(mmcv.ops.roi_align, ratio, aligned)
    expected = pool_and_differentiate(plain_roi_align, ratio, aligned)
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)


def test_nms_keeps_an_overlap_that_equals_the_threshold():
    boxes = torch.tensor([[0.0, 0, 10, 1], [0, 0, 3, 1]])
    with stand_ins():
        assert mmcv.ops.nms(boxes, torch.tensor([0.9, 0.8]), 0.3)[1].tolist() == [0, 1]


def test_no_boxes():
    features = torch.randn(1, 2, 5, 5, requires_grad=True)
    with stand_ins():
        assert mmcv.ops.nms(torch.empty(0, 4), torch.empty(0), 0.5)[1].shape == (0,)
        pooled = mmcv.ops.roi_align(features, torch.empty(0, 5), 3)
        pooled.sum().backward()
    assert pooled.shape == (0, 2, 3, 3)
    assert not features.grad.any()


def test_roi_align_keeps_bf16_features_in_bf16():
    features, rois = torch.randn(1, 2, 9, 9).bfloat16(), torch.tensor([[0, 1.3, 0.7, 7.9, 6.1]])
    with stand_ins():
        found, exact = (mmcv.ops.roi_align(f, rois, 3) for f in (features, features.float()))
    assert torch.equal(found, exact.bfloat16())


def test_the_gpus_way_to_focal_loss_gives_what_the_cpus_does(device):
    logits = torch.randn(9, 3, device=device, requires_grad=True)
    labels, weights = torch.arange(9, device=device) % 4, torch.rand(9, device=device)
    one_hot = torch.nn.functional.one_hot(labels)[:, :3]
    with stand_ins():
        found = focal_loss.sigmoid_focal_loss(logits, labels, weights, 1.5, 0.3)
        gradient = torch.autograd.grad(found, logits)
    wanted = focal_loss.py_sigmoid_focal_loss(logits, one_hot, weights, 1.5, 0.3)
    torch.testing.assert_close((found, gradient), (wanted, torch.autograd.grad(wanted, logits)))


def test_the_gpus_way_to_deformable_attention_gives_what_the_cpus_does(device):
    shapes, starts = (torch.tensor(x, device=device) for x in ([[4, 3], [2, 2]], [0, 12]))
    inputs = value, places, weights = [
        torch.rand(shape, device=device, requires_grad=True)
        for shape in ((2, 16, 2, 4), (2, 5, 2, 2, 3, 2), (2, 5, 2, 2, 3))
    ]
    function, pull = deformable.MultiScaleDeformableAttnFunction, torch.rand(2, 5, 8, device=device)
    with stand_ins():
        found = function.apply(value, shapes, starts, places, weights, 64)
        gradients = torch.autograd.grad(found, inputs, pull)
    wanted = deformable.multi_scale_deformable_attn_pytorch(value, shapes, places, weights)
    torch.testing.assert_close(found, wanted)
    torch.testing.assert_close(gradients, torch.autograd.grad(wanted, inputs, pull))


def test_other_operators_name_themselves_and_the_remedy():
    boxes = random_boxes(3, 0, 5, 5)
    with stand_ins():
        with pytest.raises(NotImplementedError, match=r"softnms.*does without it"):
            mmcv.ops.soft_nms(boxes, torch.rand(3))
        with pytest.raises(NotImplementedError, match="roi_align with pool_mode='max'"):
            mmcv.ops.RoIAlign(3, pool_mode="max")(torch.rand(1, 1, 9, 9), torch.zeros(1, 5))
