import re
from pathlib import Path

import pytest
import torch

from mmillume.engine import log, terminal
from mmillume.engine.checkpoints import read_checkpoint, run_checkpoints
from mmillume.errors import UserError

EVERY_STEP = {"default_hooks.logger.interval": 1}


def spoil(steps, spoilt):
    def each_step(runner, step, batch):
        if step in steps:
            batch["pixels"] = batch["pixels"] * torch.nan
            spoilt.append(batch["paths"])

    return each_step


def text_of(runner):
    return Path(runner.logger.log_file).read_text()


def test_the_log_shows_progress_losses_and_accuracies(train, tmp_path):
    text = text_of(train(tmp_path, {"default_hooks.logger.interval": 3}))
    assert text.count("Fast path: batched heads") == 1
    [line] = [line for line in text.splitlines() if "Iter(train) [3/6]" in line]
    judges = [f"{kind}_{at}" for kind in ("loss", "acc") for at in ("pixel1", "pixel2", "instance")]
    for name in ("eta", "lr", "loss_rpn_cls", "loss_rpn_bbox", "loss_cls", "loss_bbox", *judges):
        assert f" {name}: " in line


def test_the_terminal_gets_the_data_the_progress_and_the_result(
    train, tmp_path, capsys, monkeypatch
):
    monkeypatch.setattr(terminal, "_FIRST_LINE_AFTER", 0)
    text = text_of(train(tmp_path, EVERY_STEP | {"train_cfg.max_iters": 30}))
    printed = "".join(capsys.readouterr())
    assert len(printed.splitlines()) < 30 and "WARNING" not in printed
    for part in (
        "source: 22 images",
        r"step 2 of 30, at least \d\d:\d\d left",
        "AP50: ",
        "iter_30",
    ):
        assert re.search(part, printed)
    for part in ("System environment", "runner_type", "Hooks will be", "Iter(train)"):
        assert part in text and part not in printed


def test_a_title_gives_the_bar_alone(train, tmp_path, capsys):
    train(tmp_path, {"train_cfg.max_iters": 1, "title": "Baseline", "log_level": "WARNING"})
    assert re.fullmatch(r"Baseline: step 1 of 1, took \S+\n", capsys.readouterr().out)


def test_runs_in_one_process_keep_their_own_logs(train, logged, tmp_path):
    for name, steps in dict(first=2, second=3).items():
        train(tmp_path / name, EVERY_STEP | {"train_cfg.max_iters": steps})
    for name, steps in dict(first=[1, 2], second=[1, 2, 3]).items():
        assert list(logged(tmp_path / name, "loss")) == steps
        assert list(logged(tmp_path / name, "AP50")) == steps[-1:]
        [text] = (path.read_text() for path in (tmp_path / name).glob("*/*.log"))
        assert text.count("Fast path") == 1


def test_tensorboard_is_one_line_away(train, tmp_path):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    backends = [dict(type="LocalVisBackend"), dict(type="TensorboardVisBackend")]
    runner = train(tmp_path, EVERY_STEP | {"visualizer.vis_backends": backends})
    board = events.EventAccumulator(str(Path(runner.log_dir, "vis_data"))).Reload()
    assert [event.step for event in board.Scalars("loss")] == [1, 2, 3, 4, 5, 6]
    assert {"AP50", "acc_instance", "pseudo_labels/red"} <= set(board.Tags()["scalars"])


def test_the_history_is_bounded(train, tmp_path, monkeypatch):
    monkeypatch.setattr(log, "_HISTORY", 3)
    histories = train(tmp_path, EVERY_STEP).message_hub.log_scalars
    assert {len(histories[f"train/{name}"].data[0]) for name in ("loss", "lr", "time")} == {3}


def test_a_non_finite_step_is_skipped_and_named(train, tmp_path, monkeypatch):
    monkeypatch.setattr(log, "MAX_SKIPPED_IN_A_ROW", 2)
    spoilt = []
    text = text_of(train(tmp_path, EVERY_STEP, spoil({1, 3, 5}, spoilt)))
    warnings = [line for line in text.splitlines() if "Skipped a step" in line]
    assert all(paths[0] in line for paths, line in zip(spoilt, warnings, strict=True))
    assert "loss: nan" not in text and (tmp_path / "iter_6.pth").exists()


def test_persistent_non_finite_losses_stop_the_run(train, tmp_path):
    spoilt, settings = [], {"train_cfg.max_iters": 50, "default_hooks.checkpoint.interval": 4}
    with pytest.raises(UserError, match=r"loss_rpn_cls.* not finite at step 12") as error:
        train(tmp_path, settings, spoil(range(3, 50), spoilt))
    assert all(path in str(error.value) for path in spoilt[-1])
    saved = read_checkpoint(run_checkpoints(tmp_path)[-1])
    parts = [saved["state_dict"], *saved["recipe"].values(), *saved["optimizer"]["state"].values()]
    assert all(value.isfinite().all() for part in parts for value in part.values())
