import json
import re
import shutil
import sys
from html.parser import HTMLParser

import pytest
import torch
from mmdet.registry import MODELS

from mmillume import cli
from mmillume.engine.checkpoints import write_checkpoint
from mmillume.evaluation.runs import Run

NAMES = ("<script>alert(1)</script>", "_$\\frac$ & 猫")
FEW = "--images", 4, "--per-class", 3, "--examples", 1, "--device", "cpu"


class Page(HTMLParser):
    """The text of each section, and every tag and address."""

    def __init__(self, path):
        super().__init__()
        self.text, self.tags, self.addresses, self.section = {}, [], [], None
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.addresses += [value for name, value in attributes if name.endswith(("src", "href"))]
        if tag == "section":
            self.section = dict(attributes)["id"]

    def handle_data(self, data):
        self.text[self.section] = " ".join(f"{self.text.get(self.section, '')} {data}".split())


@pytest.fixture
def report(tmp_path, monkeypatch):
    def run(*arguments, out=tmp_path / "report.html"):
        monkeypatch.setattr(
            sys, "argv", ["mmillume", "report", *map(str, ["--out", out, *arguments])]
        )
        cli.main()
        return Page(out)

    return run


def write_log(folder, stamp, lines, tail=""):
    path = folder / f"20270101_{stamp}/vis_data/scalars.json"
    path.parent.mkdir(parents=True)
    path.write_text("".join(json.dumps(line) + "\n" for line in lines) + tail)


def write_run(folder, config, lines):
    contents = {"meta": {"cfg": config.pretty_text}}
    write_checkpoint(
        folder / "iter_6.pth", contents | {"state_dict": MODELS.build(config.model).state_dict()}
    )
    write_log(folder, "000000", lines)
    return folder


def test_a_resume_replaces_the_steps_that_it_repeats(tmp_path):
    first = [{"loss": 9, "step": step} for step in (10, 20, 30)]
    write_log(tmp_path, "000001", [*first, {"AP50": 7, "step": 10}, {"AP50": 8, "step": 30}])
    write_log(tmp_path, "000002", [{"loss": 1, "step": 20}], tail='{"loss": 2, "st')
    write_log(tmp_path / "earlier/x", "000003", first)
    assert Run(tmp_path).curves == {"loss": {10: 9, 20: 1}, "AP50": {10: 7}}


def test_the_page_of_real_runs(report, trained_checkpoint, run_config, tmp_path):
    logged = Run(trained_checkpoint.parent).curves["AP50"][200]
    (adapted := tmp_path / "adapted").mkdir()
    shutil.copy(trained_checkpoint, adapted)  # with no score in its log, so the report measures it
    write_log(adapted, "000000", [{"loss": 2, "acc_pixel1": 60, "step": 200}])
    plain = {"model.neck.blocks": [], "model.instance_alignment": None, "teacher": None}
    lines = [{"loss": 3, "step": 6}, {"AP50": 1.25, "AP50/red": 2.5, "step": 6}]
    page = report(adapted, write_run(tmp_path / "plain", run_config(tmp_path, plain), lines), *FEW)

    assert "adapted image alignment, instance alignment 200 1 plain none 6 1" in page.text["runs"]
    assert f"AP50 {logged:.1f} 1.2 AP50–95" in page.text["scores"]
    assert re.search(rf"adapted iter_200.pth \S+ {logged:.1f}", page.text["ranking"])
    assert re.search(r"red \d+ [\d.]+ .* missed .* no object", page.text["mistakes"])
    assert "acc_pixel1" in page.text["discriminators"]
    assert "Before: plain/iter_6.pth" in page.text["distance"]
    assert "After: adapted/iter_200.pth" in page.text["attention"]
    assert page.tags.count("img") == 3 and not {"script", "link"} & set(page.tags)
    assert all(address.startswith(("#", "data:image/")) for address in page.addresses)


def test_names_stay_text_and_no_target_label_is_needed(report, run_config, tiny_data, tmp_path):
    (tmp_path / "target").mkdir()
    for number in range(4):
        shutil.copy(tiny_data / f"target/{number}.png", tmp_path / f"target/<b>{number}.png")
    config = run_config(tmp_path, {"model.classes": NAMES})
    config.train_dataloader.dataset.source.update(
        classes=NAMES, rename=[*zip(("red", "blue"), NAMES)]
    )
    config.train_dataloader.dataset.target.img_dir = str(tmp_path / "target")
    config.val_dataloader.dataset.ann_file = config.test_dataloader.dataset.ann_file = None
    lines = [{"loss": 1, "step": 6}, {f"pseudo_labels/{name}": 2 for name in NAMES} | {"step": 6}]
    page = report(write_run(tmp_path / '"><i>run', config, lines), *FEW)

    assert not {"script", "b", "i"} & set(page.tags)
    for name in NAMES:
        assert all(name in page.text[part] for part in ("pseudo-labels", "tsne", "distance"))
    assert '"><i>run' in page.text["ranking"] and "target/<b>" in page.text["detections"]
    assert "no scores" in page.text["scores"] and "stand in" in page.text["distance"]


def test_score_all_scores_every_checkpoint(report, trained_checkpoint, tmp_path):
    (tmp_path / "run").mkdir()
    for name in ("iter_120.pth", "iter_160.pth", "iter_200.pth"):
        shutil.copy(trained_checkpoint.with_name(name), tmp_path / "run")
    page = report(tmp_path / "run", "--score-all", "--after", tmp_path / "run/iter_160.pth", *FEW)
    assert len(re.findall(r"iter_\d+\.pth \S+ \d+\.\d", page.text["ranking"])) == 3
    assert "Before: run/iter_120.pth After: run/iter_160.pth" in page.text["distance"]


def test_the_logs_are_reported_when_the_data_is_gone(report, run_config, tmp_path, capsys):
    config = run_config(tmp_path, {"train_dataloader.dataset.source.ann_file": "gone.json"})
    config.train_dataloader.dataset.target.img_dir = config.test_dataloader.dataset.img_dir = "gone"
    write_log(tmp_path / "young", "000000", [{"loss_cls": 1, "step": 50}])
    page = report(write_run(tmp_path / "old", config, [{"loss": 1, "step": 6}]), tmp_path / "young")
    assert "loss_cls" in page.text["losses"]
    assert all("gone" in page.text[part] for part in ("ranking", "scores", "detections"))
    assert capsys.readouterr().err.count("note: ") == 3


def test_mistakes_write_nothing(report, trained_checkpoint, tmp_path):
    with pytest.raises(SystemExit, match="no log and no checkpoint"):
        report(tmp_path)
    with pytest.raises(SystemExit, match=r"\.html"):
        report(trained_checkpoint.parent, out=tmp_path / "iter_1.pth")
    assert not list(tmp_path.iterdir())


def test_only_an_earlier_report_is_replaced(report, tmp_path):
    write_log(tmp_path / "run", "000000", [{"loss": 1, "step": 6}])
    (tmp_path / "report.html").write_text("<p>Mine</p>")
    with pytest.raises(SystemExit, match="exists"):
        report(tmp_path / "run")
    assert (tmp_path / "report.html").read_text() == "<p>Mine</p>"
    report(tmp_path / "run", "--force")
    assert "loss" in report(tmp_path / "run").text["losses"]


def test_a_checkpoints_config_is_never_run(report, run_config, tmp_path):
    run = write_run(tmp_path / "run", run_config(tmp_path), [{"loss": 1, "step": 6}])
    checkpoint = torch.load(run / "iter_6.pth", weights_only=True)
    checkpoint["meta"]["cfg"] += f"\nopen({str(tmp_path / 'touched')!r}, 'w')"
    torch.save(checkpoint, run / "iter_6.pth")
    with pytest.raises(SystemExit, match="--config"):
        report(run, *FEW)
    assert not (tmp_path / "touched").exists()
