import multiprocessing
import resource
import runpy
import shutil
import signal
import socket
import sys
import warnings
from pathlib import Path

import cv2
import pytest
import torch
from torch.testing import assert_close

from mmillume.engine.checkpoints import read_checkpoint, run_checkpoints
from mmillume.errors import UserError
from mmillume.paths import TOOLS

SHORT = {"train_cfg.max_iters": 2}
SOURCE_ONLY = {"model.neck.blocks": [], "model.instance_alignment": None, "teacher": None}

ONE_RANK = """
import signal, sys, torch
from mmdet.registry import RUNNERS
from mmengine import Config
from mmengine.hooks import Hook

class Spy(Hook):
    paths = []

    def before_train_iter(self, runner, batch_idx, data_batch):
        self.paths += data_batch["paths"]
        if batch_idx == runner.rank == 1:  # one rank's broken batch must not split the two
            data_batch["pixels"] = data_batch["pixels"] * torch.nan

    def after_train_iter(self, runner, batch_idx, data_batch, outputs):
        state = [runner.recipe.state_dict(), runner.recipe.average.model.state_dict()]
        torch.save((self.paths, state), f"{runner.work_dir}/rank{runner.rank}.pt")

runner = RUNNERS.build(Config.fromfile(sys.argv[1]))
runner.register_hook(Spy())
runner.train()

class Stop(Hook):
    def before_train_iter(self, runner, batch_idx, data_batch):
        if batch_idx == 2 and runner.rank == 1:
            signal.raise_signal(signal.SIGTERM)

config = Config.fromfile(sys.argv[1])
config.work_dir += "-stopped"
runner = RUNNERS.build(config)
runner.register_hook(Stop())
try:
    runner.train()
except KeyboardInterrupt as stop:
    sys.exit("saved after step 3" not in str(stop))
sys.exit("one rank's signal did not stop both")
"""


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_new_run_in_a_used_folder_destroys_nothing(train, tmp_path):
    first = train(tmp_path, {"train_cfg.max_iters": 3})
    Path(first.log_dir).rename(tmp_path / "20200101_000000")  # as if long ago
    (tmp_path / "notes.txt").write_text("mine")
    before = contents(tmp_path)
    train(tmp_path, SHORT | {"randomness.seed": 1})
    assert set(before.values()) <= set(contents(tmp_path).values())
    assert (tmp_path / "notes.txt").exists()
    assert [read_checkpoint(path)["meta"]["seed"] for path in run_checkpoints(tmp_path)] == [1, 1]
    assert "max_iters=2" in (tmp_path / "config.py").read_text()


def test_a_new_run_touches_none_of_the_user_s_files(train, tmp_path):
    (tmp_path / "20240501_093000").mkdir()
    for name in ("best_model.pth", "20240501_093000/x.log", "config.py", "last_checkpoint"):
        (tmp_path / name).write_text("mine")
    before = contents(tmp_path)
    for _ in range(2):
        train(tmp_path, {"train_cfg.max_iters": 1})
    assert before.items() <= contents(tmp_path).items()
    assert sorted(path.name for path in tmp_path.glob("*.py")) == ["config.py", "config_run.py"]
    torch.save({"state_dict": {}}, tmp_path / "iter_1.pth")
    with pytest.raises(UserError, match=r"iter_1\.pth.*did not write it"):
        train(tmp_path, SHORT)


def test_a_second_run_in_a_busy_folder_is_refused(train, tmp_path):
    def intrude(runner, step, batch):
        before = set(tmp_path.iterdir())
        with pytest.raises(UserError, match="Another run is using"):
            train(tmp_path, SHORT | {"randomness.seed": 2})
        assert set(tmp_path.iterdir()) == before

    train(tmp_path, {"train_cfg.max_iters": 1}, intrude)
    assert read_checkpoint(tmp_path)["meta"]["seed"] == 0


def test_load_from_takes_a_folder_but_no_other_anchors(train, tmp_path):
    settings = {"train_cfg.max_iters": 1, "load_from": train(tmp_path / "a", SHORT).work_dir}
    anchors = "model.rpn_head.anchor_generator.scales"
    train(tmp_path / "b", settings | {anchors: (1.0, 2.0)})
    with pytest.raises(UserError, match=r"scales=\[1, 2\], but the config has \[2, 4\]"):
        train(tmp_path / "c", settings | {anchors: [2, 4]})


def test_a_run_leaves_the_process_as_it_was(train, tmp_path, monkeypatch):
    def state():
        limits = resource.getrlimit(resource.RLIMIT_NOFILE)
        return cv2.getNumThreads(), limits, warnings.showwarning, signal.getsignal(signal.SIGTERM)

    monkeypatch.setattr(multiprocessing, "set_start_method", lambda *_, **__: pytest.fail("set"))
    before = state()
    train(tmp_path, SHORT | {"train_dataloader.num_workers": 1, "env_cfg.resource_limit": 2**30})
    assert state() == before


def test_testing_overwrites_no_file_of_the_run(trained_checkpoint, run_config, on_cpu, tmp_path):
    for name in ("config.py", trained_checkpoint.name):
        shutil.copy(trained_checkpoint.with_name(name), tmp_path)
    before = contents(tmp_path)
    on_cpu(run_config(tmp_path, {"load_from": str(trained_checkpoint)}), "test")
    assert before.items() <= contents(tmp_path).items()


def test_resuming_with_no_checkpoint_keeps_load_from(
    trained_checkpoint, run_config, tmp_path, monkeypatch
):
    settings = {"load_from": str(trained_checkpoint), "optim_wrapper.optimizer.lr": 0.0}
    run_config(tmp_path / "run", SHORT | settings).dump(tmp_path / "tune.py")
    monkeypatch.setattr(sys, "argv", ["train.py", str(tmp_path / "tune.py"), "--resume"])
    runpy.run_path(str(TOOLS / "train.py"), run_name="__main__")
    start, end = (read_checkpoint(p) for p in (trained_checkpoint, tmp_path / "run/iter_2.pth"))
    assert_close(end["state_dict"], start["state_dict"])


def test_the_last_score_is_the_last_checkpoints(
    trained_checkpoint, train, run_config, on_cpu, tmp_path
):
    settings = {
        "load_from": str(trained_checkpoint),
        "train_cfg.val_interval": 3,
        "average.span": 1,
    }
    scores = {}

    def note(runner, step, batch):
        if step == 4:
            scores[3] = runner.message_hub.get_scalar("val/AP50").current()

    settings |= {"param_scheduler": [], "default_hooks.checkpoint.interval": 3}
    scores[6] = train(tmp_path, settings, note).message_hub.get_scalar("val/AP50").current()
    assert scores[3] != scores[6]
    for step, score in scores.items():
        settings = {"load_from": str(tmp_path / f"iter_{step}.pth")}
        assert on_cpu(run_config(tmp_path, settings), "test")[1]["AP50"] == pytest.approx(score)


def test_training_needs_no_target_label(train, run_config, on_cpu, tiny_data, tmp_path):
    teacher = {"teacher": dict(start=0, threshold=0.02)}
    unlabelled = {f"{split}_dataloader.dataset.ann_file": None for split in ("val", "test")}
    labelled = {
        "train_dataloader.dataset.target": dict(
            type="LabelledImages", ann_file=str(tiny_data / "target.json"), classes=("red", "blue")
        )
    }
    first, second = (
        train(tmp_path / name, SHORT | teacher | settings).model.state_dict()
        for name, settings in dict(first=unlabelled, second=labelled).items()
    )
    assert_close(first, second, rtol=0, atol=0)
    with pytest.raises(UserError, match="nothing to score on"):
        on_cpu(run_config(tmp_path, unlabelled), "test")


def test_a_baseline_draws_its_methods_source_images_only(train, tmp_path):
    method, baseline = [], []
    train(tmp_path / "a", SHORT, lambda _, step, batch: method.append(batch["paths"]))
    train(
        tmp_path / "b", SHORT | SOURCE_ONLY, lambda _, step, batch: baseline.append(batch["paths"])
    )
    assert baseline == [paths[:2] for paths in method]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"train_dataloader.batch_size": 3}, "multiple of 2"),
        ({"train_dataloader.sampler.ratio": (1, 0)}, "needs target images"),
        ({"model.classes": ("blue", "red")}, "same order"),
        ({"param_scheduler": [dict(type="LinearLR", end=500)]}, "counts epochs.*by_epoch=False"),
        ({"train_cfg.max_iters": 0}, "whole number"),
    ],
)
def test_mistakes_stop_the_run_before_it_starts(train, tmp_path, settings, message):
    with pytest.raises(UserError, match=message):
        train(tmp_path, settings, lambda *_: pytest.fail("it trained"))


def test_two_ranks(trained_checkpoint, run_config, on_cpu, start_python, logged, tmp_path):
    settings = {
        "launcher": "pytorch",
        "load_from": str(trained_checkpoint),
        "train_cfg.max_iters": 4,
        "model.backbone.norm_eval": False,
        "teacher.start": 0.5,
    }
    run_config(tmp_path / "run", settings).dump(tmp_path / "config.py")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    group = dict(MASTER_ADDR="127.0.0.1", MASTER_PORT=port, WORLD_SIZE="2")
    group["GLOO_SOCKET_IFNAME"] = socket.if_indextoname(1)  # the loopback
    ranks = [
        start_python(ONE_RANK, tmp_path / "config.py", RANK=rank, LOCAL_RANK=rank, **group)
        for rank in "01"
    ]
    assert [rank.wait(300) for rank in ranks] == [0, 0]
    assert run_checkpoints(tmp_path / "run-stopped")[-1].name == "iter_3.pth"

    paths, states = zip(*(torch.load(tmp_path / f"run/rank{rank}.pt") for rank in "01"))
    assert_close(*states, rtol=0, atol=0)
    [log] = (tmp_path / "run").glob("*/*.log")
    [skipped] = [line for line in log.read_text().splitlines() if "Skipped a step" in line]
    assert skipped.endswith(f"at step 2 on {', '.join(paths[1][4:8])}.")
    started = read_checkpoint(trained_checkpoint)["state_dict"]
    assert not states[0][0]["student"]["rpn_head.rpn_cls.bias"].equal(
        started["rpn_head.rpn_cls.bias"]
    )
    assert len({path for seen in paths for path in seen if "/source/" in path}) == 2 * 4 * 2
    alone = run_config(tmp_path / "test", {"load_from": str(tmp_path / "run/iter_4.pth")})
    score = on_cpu(alone, "test")[1]["AP50"]
    assert score > 10
    assert logged(tmp_path / "run", "AP50") == {4: pytest.approx(score, abs=0.01)}
