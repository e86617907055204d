import sys
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F

import mmillume.ops
from mmillume.models.vgg import fusion_problem
from mmillume.ops import nms, self_check
from mmillume.ops.nms import triton_problem
from mmillume.ops.self_check import agree

CPU = torch.device("cpu")


@pytest.fixture
def said(monkeypatch):
    lines = []
    monkeypatch.setattr(self_check, "print_log", lambda line, *_: lines.append(line))
    yield lines
    triton_problem.cache_clear()
    fusion_problem.cache_clear()


def missing(*args):
    raise RuntimeError("not compiled in\nand more")


def plain_nms(xyxy, labels, counts, threshold, limit):
    return nms._suppress_plainly(xyxy, labels, counts, threshold, limit)


@pytest.mark.parametrize(
    ("kernel", "reason"),
    [
        (plain_nms, None),
        (missing, "RuntimeError: not compiled in"),
        (lambda xyxy, labels, *rest: plain_nms(xyxy, labels * 0, *rest), "its results differ"),
        (
            lambda x, y, counts, *rest: plain_nms(x, y, counts.clamp(max=16384), *rest),
            "its results",
        ),
    ],
    ids=["right", "fails", "ignores labels", "stops after a window"],
)
def test_the_nms_kernel_is_checked(monkeypatch, said, kernel, reason):
    module = SimpleNamespace(suppress=kernel)
    monkeypatch.setitem(sys.modules, "mmillume.ops.nms_kernel", module)
    monkeypatch.setattr(mmillume.ops, "nms_kernel", module, raising=False)
    check(triton_problem, said, reason)


@pytest.mark.parametrize(
    ("kernel", "reason"),
    [
        (lambda x, weight, bias, *_: F.conv2d(x, weight, bias, padding=1).relu(), None),
        (missing, "RuntimeError: not compiled in"),
        (lambda x, weight, *_: F.conv2d(x, weight, padding=1).relu(), "its results differ"),
    ],
    ids=["right", "absent, as on ROCm", "forgets the bias"],
)
def test_the_fused_convolution_is_checked(monkeypatch, said, kernel, reason):
    monkeypatch.setattr(torch, "cudnn_convolution_relu", kernel)
    with torch.inference_mode(), torch.autocast("cpu"):
        check(fusion_problem, said, reason)


def check(problem, said, reason):
    random = torch.get_rng_state()
    first, second = problem(CPU), problem(CPU)
    assert torch.equal(random, torch.get_rng_state())
    if reason is None:
        assert (first, second, said) == (None, None, [])
    else:
        assert reason in first and first == second
        assert len(said) == 1 and said[0].startswith("Going on without") and reason in said[0]


def test_agreement_allows_rounding_and_nothing_else():
    values = torch.tensor([1.0, -2.0, torch.nan])
    assert agree([values * 1.01, torch.zeros(2)], [values, torch.zeros(2)])
    assert not agree([values * 1.1], [values])
    assert not agree([values.nan_to_num()], [values])
    assert not agree([values], [values.nan_to_num()])
    assert not agree([values[:1]], [values[0]])
