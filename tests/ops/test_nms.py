import importlib.util
import os
import subprocess
import sys
from contextlib import nullcontext
from typing import NamedTuple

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


class Kernel(NamedTuple):
    device: str
    triton: bool = False


@pytest.fixture(
    params=[
        pytest.param(Kernel("cpu"), id="cpu"),
        pytest.param(Kernel("cuda", True), id="cuda", marks=pytest.mark.gpu),
    ]
)
def kernel(request):
    return request.param


def nms_with(kernel, boxes, threshold, limit):
    moved = Boxes(*(field.to(kernel.device) for field in boxes))
    with graph_kernels() if kernel.triton else nullcontext():
        return nms(moved, threshold, limit)


def check(boxes, threshold, limit, kernel):
    found = nms_with(kernel, boxes, threshold, limit)
    slots = boxes.labels.shape[1]
    assert found.labels.shape[1] == (slots if limit < 0 else min(limit, slots))
    for image, fields in enumerate(zip(*boxes)):
        kept = torchvision_survivors(*fields, threshold)[: found.labels.shape[1]]
        for actual, field, padding in zip(found, fields, (0, EMPTY, 0)):
            assert torch.equal(actual[image, : len(kept)].cpu(), field[kept])
            assert (actual[image, len(kept) :] == padding).all()


@pytest.mark.parametrize("slots", [1, 7, 128, 129, 700])
@pytest.mark.parametrize("limit", [1, 100, 300, -1])
def test_equals_torchvision_with_ties(kernel, slots, limit):
    check(crowd(3, slots, classes=3), 0.5, limit, kernel)


@pytest.mark.parametrize("threshold", [0.0, 0.3, 0.7, 1.0])
def test_equals_torchvision_on_fractional_boxes(kernel, threshold):
    check(crowd(2, 500, whole=False), threshold, 300, kernel)


@pytest.mark.parametrize("extent", [40, 1000])
def test_equals_torchvision_on_20000_boxes(kernel, extent):
    check(crowd(2, 20_000, extent=extent), 0.5, 2000, kernel)


def test_an_image_without_candidates_keeps_none(kernel):
    boxes = crowd(3, 40)
    boxes.labels[1] = EMPTY
    check(boxes, 0.5, 10, kernel)


def test_a_suppressed_box_suppresses_no_other(kernel):
    left = torch.arange(300.0)[None] * 2  # each overlaps only its neighbours enough
    xyxy = torch.stack([left, left * 0, left + 10, left * 0 + 10], dim=2)
    chain = Boxes(xyxy, torch.zeros(1, 300, dtype=torch.long), 1 - left / 1000)
    found = nms_with(kernel, chain, 0.5, 150)
    assert torch.equal(found.xyxy.cpu(), xyxy[:, ::2])


@pytest.mark.gpu
def test_the_gpu_uses_the_triton_kernel():
    assert triton_problem(torch.device("cuda")) is None


@pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="needs Triton")
@pytest.mark.parametrize("interpret", ["1", "0"], ids=["are right", "compile for a T4 and an H100"])
def test_without_a_gpu_the_triton_kernels(interpret, tmp_path):
    # Triton reads this switch when a kernel is defined, so each needs a process of its own.
    settings = {"TRITON_INTERPRET": interpret, "TRITON_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, __file__], env=os.environ | settings, check=True)


def interpret_kernels():
    from mmillume.ops import nms as module
    from mmillume.ops import nms_kernel

    torch.manual_seed(0)
    kernel = Kernel("cpu", True)
    for nms_kernel.WINDOW in (1024, 100):
        for slots, limit in [(1, 1), (64, -1), (129, 40), (300, 200), (230, -1)]:
            check(crowd(2, slots, classes=2, extent=40), 0.5, limit, kernel)
    test_an_image_without_candidates_keeps_none(kernel)
    module._CHECKED = [(250, 200, 16)]
    assert triton_problem(torch.device("cpu")) is None


def compile_kernels():
    import triton
    from triton.backends.compiler import GPUTarget

    from mmillume.ops import nms_kernel

    types = dict(xyxy="*fp32", labels="*i32", counts="*i64", masks="*i64", kept="*i32")
    types |= dict(slots="i32", limit="i32", threshold="fp32")
    for function in (nms_kernel._fill_masks, nms_kernel._scan_masks):
        signature = {name: types[name] for name in function.arg_names}
        source = triton.compiler.ASTSource(function, signature, {})
        for capability in (75, 90):
            assert triton.compile(source, target=GPUTarget("cuda", capability, 32)).asm["cubin"]


if __name__ == "__main__":
    (interpret_kernels if os.environ["TRITON_INTERPRET"] == "1" else compile_kernels)()
