import pytest
import torch
import torchvision
from mmdet.models.roi_heads import SingleRoIExtractor
from mmdet.structures.bbox import bbox2roi
from torch.testing import assert_close

from mmillume.ops import roi_align as module
from mmillume.ops.roi_align import pyramid_roi_align, roi_align


def boxes_within(width, height, images=2):
    """Random boxes, then the whole image, slivers at its borders and empty boxes."""
    corners = torch.rand(images, 20, 2, 2) * torch.tensor([width, height])
    special = [
        [0, 0, width, height],
        [0, 0, 1, height],
        [width - 1, height - 1, width, height],
        [0, 0, 0, 0],
        [width, 0, width, height],
    ]
    random = torch.cat([corners.amin(dim=2), corners.amax(dim=2)], dim=2)
    return torch.cat([random, torch.tensor(special).expand(images, -1, -1)], dim=1)


def assert_same_with_gradients(actual, expected, inputs):
    assert_close(actual.cpu(), expected, atol=1e-4, rtol=1e-4)
    weights = torch.randn_like(expected)
    gradients = (torch.autograd.grad(out.cpu(), inputs, weights) for out in (actual, expected))
    assert_close(*gradients, atol=5e-4, rtol=1e-4)


@pytest.mark.parametrize("samples", [0, 2])
@pytest.mark.parametrize(("height", "width", "size"), [(19, 38, 7), (8, 16, 3), (1, 2, 7)])
@pytest.mark.parametrize("by_products", [True, False])
def test_equals_torchvision(
    either_path, device, monkeypatch, samples, height, width, size, by_products
):
    if not by_products:
        monkeypatch.setattr(module, "_MAX_PRODUCT", 0)
    features = torch.randn(2, 5, height, width, requires_grad=True)
    xyxy = boxes_within(width * 16, height * 16)
    expected = torchvision.ops.roi_align(features, list(xyxy), size, 1 / 16, samples, aligned=True)
    actual = roi_align(features.to(device), xyxy.to(device), 16, size, samples)
    assert_same_with_gradients(actual, expected, features)


@pytest.mark.parametrize("samples", [0, 2])
@pytest.mark.parametrize(("height", "width", "size"), [(19, 38, 7), (8, 16, 3), (1, 2, 7)])
@pytest.mark.parametrize("chosen", [slice(None), slice(-2, None)], ids=["all", "only empty"])
def test_gathering_equals_torchvision(samples, height, width, size, chosen):
    features, xyxy = torch.randn(2, 5, height, width), boxes_within(width * 16, height * 16)
    xyxy = xyxy[:, chosen]
    expected = torchvision.ops.roi_align(features, list(xyxy), size, 1 / 16, samples, aligned=True)
    assert_close(roi_align(features, xyxy, 16, size, samples), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("samples", [0, 2])
def test_pyramid_equals_mmdet(either_path, device, monkeypatch, samples):
    monkeypatch.setattr(module, "_CPU_CHUNK", 16)
    strides, xyxy = [4, 8, 16], boxes_within(128, 96)
    levels = [torch.randn(2, 3, 96 // s, 128 // s, requires_grad=True) for s in strides]
    layer = dict(type="RoIAlign", output_size=3, sampling_ratio=samples)
    extractor = SingleRoIExtractor(layer, 3, strides, finest_scale=12)
    rois = bbox2roi(list(xyxy))
    assert extractor.map_roi_levels(rois, 3).unique().tolist() == [0, 1, 2]
    moved = [level.to(device) for level in levels]
    actual = pyramid_roi_align(moved, xyxy.to(device), strides, 3, samples, 12)
    assert_same_with_gradients(actual, extractor(levels, rois), levels)
