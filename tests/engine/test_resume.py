import json
import os
import re
import resource
import shutil
import signal
import time
from multiprocessing import active_children
from pathlib import Path

import pytest
from mmengine import Config
from torch.testing import assert_close

from mmillume.datasets.paired import PairedDataset
from mmillume.engine.checkpoints import read_checkpoint, run_checkpoints, write_checkpoint
from mmillume.errors import Interrupted, UserError
from mmillume.paths import CONFIGS

# Every source of randomness and of state: transforms, learning batch norm, and a teacher that
# starts before the break at step 3.
RUN = {
    "default_hooks.checkpoint.interval": 3,
    "teacher": dict(start=0.2, threshold=0.02),
    "model.backbone.norm_eval": False,
    "train_dataloader.dataset.source.pipeline": [
        dict(type="LoadImageFromFile"),
        dict(type="PhotoMetricDistortion"),
        dict(type="PackDetInputs"),
    ],
}
RESUME = {**RUN, "resume": True}

KILLED_WHILE_SAVING = """
import os, signal, sys, torch
from mmdet.registry import RUNNERS
from mmengine import Config

def save_and_die(checkpoint, file, save=torch.save):
    save(checkpoint, file)
    if checkpoint["meta"]["iter"] == 6:
        file.truncate(file.tell() // 2)
        os.kill(os.getpid(), signal.SIGKILL)

torch.save = save_and_die
RUNNERS.build(Config.fromfile(sys.argv[1])).train()
"""


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory, train):
    folder = tmp_path_factory.mktemp("unbroken")
    train(folder, RUN)
    return folder


@pytest.fixture
def broken(unbroken, tmp_path):
    """A run that stopped after its checkpoint of step 3."""
    shutil.copy(unbroken / "iter_3.pth", tmp_path)
    return tmp_path


def assert_same_end(*folders):
    states = []
    for folder in folders:
        saved = read_checkpoint(folder / "iter_6.pth")
        states.append([saved["state_dict"], saved["recipe"], saved["optimizer"]["state"]])
    assert_close(*states, rtol=0, atol=0)


def names(folder):
    return [path.name for path in run_checkpoints(folder)]


@pytest.mark.parametrize("workers", [0, 2])
def test_a_resumed_run_is_bit_identical(unbroken, broken, train, workers):
    steps = []
    settings = {
        "train_dataloader.num_workers": workers,
        "randomness.seed": 7,
    }  # the run's seed wins
    train(broken, RESUME | settings, lambda _, step, batch: steps.append(step))
    assert steps == [4, 5, 6]
    assert_same_end(broken, unbroken)


@pytest.fixture
def as_shipped(tiny_dino):
    """ResNet-18's own optimiser and referee."""
    shipped = Config.fromfile(CONFIGS / "recipes/illume-plus_r18.py").optim_wrapper.to_dict()

    def settings(**changes):  # anew each time, as a merge uses up `_delete_`
        optimizer = shipped | changes | {"_delete_": True}
        return {"optim_wrapper": optimizer, "referee.weights": tiny_dino}

    return settings


def test_so_is_one_with_adamw_and_a_referee(as_shipped, train, tmp_path):
    runner = train(tmp_path / "whole", RUN | as_shipped())
    backbone, rest = runner.optim_wrapper.param_groups[:2]
    assert (backbone["initial_lr"], rest["initial_lr"]) == pytest.approx((4e-5, 4e-4))
    assert len(backbone["params"]) == sum(
        p.requires_grad for p in runner.model.backbone.parameters()
    )
    resume = {"load_from": str(tmp_path / "whole/iter_3.pth")}
    assert train(tmp_path / "resumed", RESUME | as_shipped() | resume).recipe.referee.sums.any()
    assert_same_end(tmp_path / "whole", tmp_path / "resumed")


@pytest.mark.parametrize("changes", [{}, {"paramwise_cfg": None}], ids=["regrouped", "same groups"])
def test_a_resume_may_change_the_optimiser_and_add_a_referee(broken, as_shipped, train, changes):
    log = Path(train(broken, RESUME | as_shipped(**changes)).logger.log_file).read_text()
    assert "another optimiser" in log and "paramwise_options" not in log
    state = read_checkpoint(broken / "iter_6.pth")["optimizer"]["state"]
    assert {int(entry["step"]) for entry in state.values()} == {3}


def test_a_resume_reads_no_past_batch(broken, train, monkeypatch):
    loaded, load = [], PairedDataset.__getitem__
    monkeypatch.setattr(PairedDataset, "__getitem__", lambda *a: loaded.append(a) or load(*a))
    train(broken, RESUME)
    assert len(loaded) == 3 * 4


def test_validation_does_not_disturb_training(unbroken, train, tmp_path):
    train(tmp_path, RUN | {"train_cfg.val_interval": 2})
    assert_same_end(tmp_path, unbroken)


def test_a_kill_in_the_middle_of_a_save(unbroken, run_config, train, start_python, tmp_path):
    folder, keep_one = tmp_path / "run", {"default_hooks.checkpoint.max_keep_ckpts": 1}
    workers = {"train_dataloader.num_workers": 1}  # which outlive it, and must not hold its lock
    run_config(folder, RUN | keep_one | workers).dump(tmp_path / "config.py")
    assert start_python(KILLED_WHILE_SAVING, tmp_path / "config.py").wait(300) == -signal.SIGKILL
    assert names(folder) == ["iter_3.pth"] and list(folder.glob(".*.partial"))
    train(folder, RESUME | keep_one)
    assert names(folder) == ["iter_6.pth"] and not list(folder.glob(".*.partial"))
    assert_same_end(folder, unbroken)


def test_a_full_disk_keeps_the_last_good_checkpoint(unbroken, train, tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    def fill_up(runner, step, batch):
        if step == 6:
            resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, limits[1]))

    try:
        with pytest.raises(UserError, match=r"iter_6\.pth.*--resume"):
            train(tmp_path, RUN | {"default_hooks.checkpoint.max_keep_ckpts": 1}, fill_up)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert names(tmp_path) == ["iter_3.pth"] and not list(tmp_path.glob(".*.partial"))
    train(tmp_path, RESUME)
    assert_same_end(tmp_path, unbroken)


def test_resuming_before_the_first_checkpoint_starts_afresh(unbroken, train, tmp_path):
    train(tmp_path, RESUME)
    assert_same_end(tmp_path, unbroken)


def test_resuming_a_finished_run_changes_nothing(unbroken, broken, train):
    shutil.copy(unbroken / "iter_6.pth", broken)
    train(broken, RESUME, lambda *_: pytest.fail("it trained"))
    assert (broken / "iter_6.pth").read_bytes() == (unbroken / "iter_6.pth").read_bytes()


def test_resuming_from_an_earlier_checkpoint_keeps_the_later_ones(unbroken, broken, train):
    later = shutil.copy(broken / "iter_3.pth", broken / "iter_6.pth").read_bytes()
    train(broken, RESUME | {"load_from": str(broken / "iter_3.pth")})
    assert [path.read_bytes() for path in broken.glob("earlier/*/iter_6.pth")] == [later]
    assert_same_end(broken, unbroken)


@pytest.mark.parametrize(
    "change",
    [{"optim_wrapper.optimizer.lr": 0.0001}, {"train_cfg.max_iters": 9}],
    ids=["lr", "end"],
)
def test_a_resume_follows_a_changed_schedule(broken, train, change):
    def rates(folder, settings):
        seen = {}

        def note(runner, step, batch):
            seen[step] = runner.optim_wrapper.get_lr()["lr"][0]

        train(folder, settings | change, note)
        return [rate for step, rate in seen.items() if step > 3]

    assert rates(broken, RESUME) == pytest.approx(rates(broken / "new", RUN))


def test_a_resume_needs_the_training_state_and_its_recipe(broken, train):
    with pytest.raises(UserError, match="another `average`, `teacher` or"):
        train(broken, RESUME | {"teacher": None})
    weights = read_checkpoint(broken / "iter_3.pth")["state_dict"]
    write_checkpoint(broken / "iter_3.pth", {"state_dict": weights, "meta": {}})
    with pytest.raises(UserError, match="cannot be resumed"):
        train(broken, RESUME)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_the_step_and_says_how_to_resume(unbroken, train, tmp_path, number):
    def send(runner, step, batch):
        if step == 4:  # as a terminal or Slurm does, to the loader's workers too
            for process in (*(worker.pid for worker in active_children()), os.getpid()):
                os.kill(process, number)
            time.sleep(0.2)

    handler = signal.getsignal(number)
    with pytest.raises(Interrupted, match=r"step 4 of 6.*config\.py --resume") as stop:
        train(tmp_path, RUN | {"train_dataloader.num_workers": 1}, send)
    assert stop.value.signal == number and signal.getsignal(number) is handler
    assert names(tmp_path) == ["iter_3.pth", "iter_4.pth"] and not active_children()
    train(tmp_path, RESUME)
    assert_same_end(tmp_path, unbroken)


def test_a_run_stops_and_branches_at_chosen_steps(unbroken, train, tmp_path):
    hook = {"default_hooks.checkpoint": dict(interval=1, max_keep_ckpts=1, at=[2])}
    assert train(tmp_path / "a", RUN | hook | {"train_cfg.stop_at": 4}).metrics == {}
    assert names(tmp_path / "a") == ["iter_2.pth", "iter_4.pth"]
    assert "stop_at" not in (tmp_path / "a/config.py").read_text()
    assert "AP50" in train(tmp_path / "b", RUN | {"resume": str(tmp_path / "a")}).metrics
    assert_same_end(tmp_path / "b", unbroken)


def test_the_folder_s_config_follows_a_longer_schedule(train, on_cpu, tmp_path):
    train(tmp_path, {"train_cfg.max_iters": 1, "randomness.seed": 5})
    config = Config.fromfile(tmp_path / "config.py")
    config.merge_from_dict({"resume": True, "randomness.seed": 0})
    config.train_cfg.update(max_iters=3, stop_at=2)
    on_cpu(config, "train")
    saved = Config.fromfile(tmp_path / "config.py")
    assert (saved.train_cfg.max_iters, saved.randomness.seed, saved.resume) == (3, 5, False)
    assert len(list(tmp_path.glob("*.py"))) == len(list(tmp_path.glob("earlier/*/config.py"))) == 1
    with pytest.raises(UserError, match=r"step 2, but train_cfg\.max_iters is 1"):
        train(tmp_path, {"train_cfg.max_iters": 1, "resume": True})


def test_a_scheduler_counts_passes_over_the_source_across_a_resume(train, tmp_path):
    rates = []
    settings = {
        "param_scheduler": [dict(type="MultiStepLR", milestones=[1, 2], gamma=0.5)],
        "train_dataloader.batch_size": 22,  # the 22 source images take two steps
        "teacher": None,
        "resume": True,
    }
    for stop in (3, 6):
        note = lambda runner, *_: rates.extend(runner.optim_wrapper.get_lr()["lr"])  # noqa: E731
        train(tmp_path, settings | {"train_cfg.stop_at": stop}, note)
    assert [rate / rates[0] for rate in rates] == [1, 1, 0.5, 0.5, 0.25, 0.25]


def test_a_resume_says_what_changed_in_the_data(broken, train, tiny_data, capsys):
    labels = json.loads((tiny_data / "source.json").read_text())
    labels["annotations"][0]["category_id"] ^= 1
    (broken / "changed.json").write_text(json.dumps(labels))
    train(broken, RESUME | {"train_cfg.stop_at": 3})
    assert "WARNING" not in capsys.readouterr().out
    changed = {"train_dataloader.dataset.source.ann_file": str(broken / "changed.json")}
    train(broken, RESUME | {"train_cfg.stop_at": 3} | changed)
    assert re.search(r"WARNING: .*labels of 1 of the source.*0\.png", capsys.readouterr().out)
