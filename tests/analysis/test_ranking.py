import json
import shutil
import sys

import cv2
import pytest
import torch

from mmillume import cli
from mmillume.analysis.ranking import rank
from mmillume.errors import UserError


@pytest.fixture
def run(trained_checkpoint, tmp_path):
    """A trained checkpoint between one that detects nothing and one that is unsure of all."""
    for step, background in ((1, 100.0), (2, 0.0), (3, 3.0)):
        checkpoint = torch.load(trained_checkpoint, weights_only=True)
        checkpoint["state_dict"]["roi_head.bbox_head.fc_cls.bias"][-1] += background
        torch.save(checkpoint, tmp_path / f"iter_{step}.pth")
    return tmp_path


def rewrite_config(path, old, new):
    checkpoint = torch.load(path, weights_only=True)
    assert old in checkpoint["meta"]["cfg"]
    checkpoint["meta"]["cfg"] = checkpoint["meta"]["cfg"].replace(old, new)
    torch.save(checkpoint, path)


def test_the_trained_model_is_first_and_the_blind_one_last(run):
    ranking = rank([run, run])
    assert [entry["checkpoint"] for entry in ranking] == [
        str(run / f"iter_{step}.pth") for step in (2, 3, 1)
    ]
    assert ranking[0]["score"] > ranking[1]["score"] > ranking[2]["score"] == 0


def test_a_model_that_is_sure_of_nonsense_ranks_below_the_trained_one(run):
    checkpoint = torch.load(run / "iter_2.pth", weights_only=True)
    head = checkpoint["state_dict"]["roi_head.bbox_head.fc_cls.weight"]
    head.copy_(20 * torch.randn_like(head))
    checkpoint["state_dict"]["roi_head.bbox_head.fc_cls.bias"][-1] = -1e4
    torch.save(checkpoint, run / "iter_4.pth")
    scores = {entry["checkpoint"]: entry["score"] for entry in rank([run])}
    assert scores[str(run / "iter_2.pth")] > 1.3 * scores[str(run / "iter_4.pth")]


def test_source_images_that_are_shrunk_score_alike(run, tiny_data, tmp_path_factory):
    before, large = rank([run])[0]["score"], tmp_path_factory.mktemp("large")
    for path in shutil.copytree(tiny_data / "source", large / "source").iterdir():
        cv2.imwrite(str(path), cv2.imread(str(path)).repeat(3, axis=0).repeat(3, axis=1))
    coco = json.loads((tiny_data / "source.json").read_text())
    for box in coco["annotations"]:
        box["bbox"] = [3 * value for value in box["bbox"]]
    (large / "source.json").write_text(json.dumps(coco))
    rewrite_config(run / "iter_1.pth", str(tiny_data / "source"), str(large / "source"))
    assert rank([run])[0]["score"] == pytest.approx(before, rel=0.2)


def test_no_target_label_and_no_log_is_read(run, tiny_data, tmp_path_factory):
    before = rank([run])
    bare = tmp_path_factory.mktemp("bare")
    for name in ("source", "target"):
        shutil.copytree(tiny_data / name, bare / name)
    shutil.copy(tiny_data / "source.json", bare)
    for path in run.iterdir():  # the run has no log, and its checkpoints hold no score
        assert "AP50" not in str(torch.load(path, weights_only=True)["meta"] | {"cfg": ""})
        rewrite_config(path, str(tiny_data), str(bare))
    assert rank([run]) == before


def test_runs_on_different_targets_are_refused(run, tiny_data):
    rewrite_config(run / "iter_2.pth", str(tiny_data / "target"), str(tiny_data / "val"))
    with pytest.raises(UserError, match="another target"):
        rank([run])


def test_a_folder_without_checkpoints_is_named(tmp_path):
    with pytest.raises(UserError, match="holds no iter_N"):
        rank([tmp_path])


def test_json_replaces_only_an_earlier_ranking(run, tiny_data, monkeypatch):
    def write(path, *flags):
        arguments = ["rank", run, "--max-images", 2, "--json", path, *flags]
        monkeypatch.setattr(sys, "argv", ["mmillume", *map(str, arguments)])
        cli.main()

    with pytest.raises(SystemExit, match="is an input"):
        write(tiny_data / "val.json", "--force")
    with pytest.raises(SystemExit, match="exists"):
        write(tiny_data / "target.json")
    for _ in range(2):
        write(run / "ranking.json")
    assert len(json.loads((run / "ranking.json").read_text())) == 3
