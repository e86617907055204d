import json
import sys
from pathlib import Path

import pytest
from PIL import Image

from mmillume import cli
from mmillume.analysis.analyze import short_names
from mmillume.datasets.images import read_image
from mmillume.engine.checkpoints import write_checkpoint
from mmillume.errors import UserError
from mmillume.inference.predictor import Predictor


@pytest.fixture
def analyze(trained_checkpoint, tmp_path, monkeypatch):
    def run(kind, *options):
        config = trained_checkpoint.with_name("config.py")
        arguments = [kind, config, trained_checkpoint, "--out", tmp_path / "out", *options]
        monkeypatch.setattr(sys, "argv", ["mmillume", "analyze", *map(str, arguments)])
        cli.main()
        return {path.stem: json.loads(path.read_text()) for path in tmp_path.glob("out/*.json")}

    return run


def save(model, config, path):
    write_checkpoint(path, {"meta": {"cfg": config.pretty_text}, "state_dict": model.state_dict()})
    return path


def test_every_kind_against_a_model_of_another_config(
    analyze, trained_checkpoint, tiny_model, run_config, tmp_path
):
    plain = dict(neck=dict(blocks=[]), instance_alignment=None)
    other = save(tiny_model(**plain), run_config(tmp_path, {"model": plain}), tmp_path / "b/a.pth")
    options = "--images", 10, "--per-class", 6, "--examples", 2, "--threshold", 0.1
    results = analyze("all", "--against", other, *options)
    assert results.keys() == {"attention", "tsne", "distance", "compare"}
    assert all(Image.open(tmp_path / f"out/{kind}.png").width > 400 for kind in results)

    names = ["b/a.pth", f"{trained_checkpoint.parent.name}/iter_200.pth"]
    assert list(results["distance"]["models"]) == list(results["tsne"]["models"]) == names
    points = results["tsne"]["models"][names[1]]
    assert (len(points["images"]), len(points["instances"])) == (20, 24)
    assert all(Path(p["file"]).parent.name in (p["domain"], "val") for p in points["images"])
    domains = [image["domain"] for image in results["attention"]["images"]]
    assert domains == ["source", "source", "target", "target"]
    assert results["attention"]["images"][0]["maps"]["layer1 attention"]["on_objects"] > 0

    shown = results["compare"]["images"][0]
    scores = Predictor(trained_checkpoint)(read_image(shown["file"])).scores
    listed = [box["score"] for box in shown["detections"][names[1]]]
    assert listed == pytest.approx(scores[scores >= 0.1].tolist(), abs=1e-4) and listed


def test_no_labels_reads_no_target_label(analyze):
    gone = "--cfg-options", "test_dataloader.dataset.ann_file=gone.json"
    with pytest.raises(SystemExit, match=r"gone\.json"):
        analyze("distance", *gone)
    (result,) = analyze("distance", "--no-labels", *gone)["distance"]["models"].values()
    assert result["target_instances"] == "detections"


def test_other_classes_are_refused(analyze, tiny_model, tiny_config, tmp_path):
    swapped = dict(classes=("blue", "red"))
    other = save(tiny_model(**swapped), tiny_config({"model": swapped}), tmp_path / "other.pth")
    with pytest.raises(SystemExit, match="same classes"):
        analyze("compare", "--against", other)


def test_names_are_as_short_as_keeps_them_apart():
    assert short_names([Path("/x/a"), Path("/x/b")]) == ["a", "b"]
    assert short_names([Path("/x/a/0"), Path("/x/b/0")]) == ["a/0", "b/0"]
    with pytest.raises(UserError, match="twice"):
        short_names([Path("a"), Path("./a")])
