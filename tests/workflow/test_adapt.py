import json
import shutil
import sys

import pytest
import torch
from torch.testing import assert_close

import mmillume
from mmillume import cli
from mmillume.engine.checkpoints import read_checkpoint
from mmillume.engine.stopping import StopRequest
from mmillume.errors import Interrupted, UserError
from mmillume.workflow.project import Project


@pytest.fixture(scope="module")
def adapt(tiny_data, shrink_default):
    def run(out, **options):
        given = dict(val=tiny_data / "val.json", steps=6, cfg_options=shrink_default) | options
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(torch.cuda, "is_available", lambda: False)
            return mmillume.adapt(tiny_data / "source.json", tiny_data / "target", out, **given)

    return run


@pytest.fixture(scope="module")
def done(adapt, tmp_path_factory):
    adapt(out := tmp_path_factory.mktemp("adapt") / "night")
    return out


def weights(run):
    return read_checkpoint(run)["state_dict"]


def test_the_folder_holds_the_winner_and_the_verdict(done, tiny_data):
    summary = json.loads((done / "summary.json").read_text())
    assert (summary["exported"] == "baseline") == (summary["verdict"] == "did not help")
    assert summary["explanation"] in (done / "report.html").read_text()
    assert all("AP50" in own["scores"] for own in summary["models"].values())
    exported, winner = weights(done / "model.pth"), weights(done / summary["exported"])
    assert_close(exported, {name: winner[name] for name in exported})
    for name in ("model.pth", "model.onnx"):
        model = mmillume.load(done / name)
        assert model.thresholds == summary["thresholds"]
        assert len(model(tiny_data / "val/0.png", threshold=0))


def test_sharing_the_burn_in_gives_the_baseline_that_its_config_trains(done, on_cpu, tmp_path):
    given = json.loads((done / "options.json").read_text())
    changes = {k: v for k, v in given.items() if k != "about" and not k.startswith("--")}
    config = Project(done, changes).config("baseline")
    config.work_dir = str(tmp_path)
    on_cpu(config, "train")
    assert not (done / "baseline/iter_2.pth").exists()
    assert_close(weights(tmp_path), weights(done / "baseline"), rtol=0, atol=0)


def test_a_stopped_call_continues_to_the_same_models(adapt, done, tmp_path, monkeypatch, capsys):
    with monkeypatch.context() as patch:
        patch.setattr(StopRequest, "agreed", lambda self, step: 2 * (step == 3))
        with pytest.raises(Interrupted, match=r"step 3 of 6\. Run the same command"):
            adapt(tmp_path)
    adapt(tmp_path)
    assert len(capsys.readouterr().out.splitlines()) < 60
    for name in ("adapted", "baseline"):
        assert_close(weights(tmp_path / name), weights(done / name), rtol=0, atol=0)


def test_a_finished_folder_is_left_as_it_is(adapt, done):
    def files():
        return {path: path.stat().st_mtime_ns for path in done.rglob("[!.]*")}

    before = files()
    assert adapt(done) == json.loads((done / "summary.json").read_text())
    with pytest.raises(UserError, match="another --steps"):
        adapt(done, steps=7)
    with pytest.raises(UserError, match="no 'techer'"):
        adapt(done, force=True, cfg_options={"techer": None})
    assert files() == before


def test_force_keeps_the_earlier_files(adapt, done, tmp_path, monkeypatch):
    out = shutil.copytree(done, tmp_path / "night")
    monkeypatch.setattr(StopRequest, "agreed", lambda self, step: 2)
    with pytest.raises(Interrupted, match="step 1 of 7"):
        adapt(out, steps=7, force=True)
    (earlier,) = (out / "earlier").iterdir()
    assert (earlier / "model.pth").read_bytes() == (done / "model.pth").read_bytes()
    assert (earlier / "baseline/iter_6.pth").exists() and not (out / "model.pth").exists()


@pytest.mark.parametrize("name", ["model.pth", "summary.json", "baseline.py", "adapted/notes.txt"])
def test_a_users_file_is_never_touched(adapt, tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    with pytest.raises(UserError, match="did not write it"):
        adapt(tmp_path, force=True)
    assert [path.read_text() for path in tmp_path.rglob("*.*")] == ["mine"]


def test_a_recipe_that_does_not_adapt_is_refused(adapt, tmp_path):
    with pytest.raises(UserError, match="nothing to compare"):
        adapt(tmp_path, base="source-only_small")


def test_selected_images_are_trained_on_and_not_offered_again(
    adapt, done, tiny_data, tmp_path, monkeypatch
):
    def select(run, out, count):
        arguments = ["select", run, "--count", count, "--out", tmp_path / out]
        monkeypatch.setattr(sys, "argv", ["mmillume", *map(str, arguments)])
        cli.main()
        return {path.name for path in (tmp_path / out / "images").iterdir()}

    first = select(done, "first", 3)
    with pytest.raises(SystemExit, match="your corrections"):
        select(done, "first", 3)
    path = tmp_path / "first/annotations.json"
    labels = json.loads(path.read_text())
    labels["annotations"] = [dict(id=1, image_id=1, category_id=1, bbox=[5, 5, 20, 20])]
    path.write_text(json.dumps(labels))
    assert adapt(tmp_path / "again", target_labels=path, val=None)["uses_target_labels"]
    assert "trained with target labels" in (tmp_path / "again/report.html").read_text()
    rest = select(tmp_path / "again", "rest", 4)
    assert first | rest == {path.name for path in (tiny_data / "target").iterdir()}
    with pytest.raises(SystemExit, match="only 4 target images"):
        select(tmp_path / "again", "more", 5)
