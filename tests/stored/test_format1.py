"""``format1/`` was written by commit 4ad63ed, and must never be written again.

It holds step 295 of a tiny ILLUME++ run of 300 on ``rectangles``, that step's export, and what
``mmillume detect`` found with it in ``target/0.png``.
"""

import json
import runpy
import shutil
import sys
from pathlib import Path

import pytest
import torch

from mmillume.paths import TOOLS

STORED = Path(__file__).with_name("format1")


@pytest.fixture
def tool(monkeypatch):
    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
        runpy.run_path(str(TOOLS / f"{name}.py"))["main"]()

    return run


def assert_detects_as_stored(tool, model):
    tool("detect", model, "target/0.png", "--out", "found", "--no-pictures")
    found, stored = (json.loads(Path(f, "results.json").read_text()) for f in ("found", STORED))
    assert [entry["category"] for entry in found] == [entry["category"] for entry in stored]
    for entry, wanted in zip(found, stored):
        assert entry["bbox"] == pytest.approx(wanted["bbox"], abs=0.05)
        assert entry["score"] == pytest.approx(wanted["score"], abs=1e-4)


@pytest.mark.parametrize("name", ["iter_295.pth", "export.pth", "export.onnx"])
def test_gives_the_same_detections(rectangles, tool, name):
    assert_detects_as_stored(tool, STORED / name)


def test_exports_again(rectangles, tool):
    tool("export", STORED / "iter_295.pth", "--out", "again.pth")
    assert_detects_as_stored(tool, "again.onnx")


def test_resumes_with_its_own_config(rectangles, tool):
    Path("run").mkdir()
    before = torch.load(shutil.copy(STORED / "iter_295.pth", "run"), weights_only=True)
    Path("run/run.py").write_text(before["meta"]["cfg"])
    tool("train", "run/run.py", "--work-dir", "run", "--resume")
    after = torch.load("run/iter_300.pth", weights_only=True)
    key = "roi_head.bbox_head.fc_cls.weight"
    moved = after["recipe"]["student"][key] - before["recipe"]["student"][key]
    assert 0 < moved.abs().max() < 0.05
    # Five more steps of two images, each with one object of each class.
    gained = after["recipe"]["teacher"]["prior"] - before["recipe"]["teacher"]["prior"]
    assert gained.tolist() == [10, 10]
