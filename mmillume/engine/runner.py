"""MMEngine's runner, with safe checkpoints, exact resume and checks before the first step."""

import itertools
import logging
import os
import re
import tempfile
import warnings
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from mmdet.registry import RUNNERS
from mmengine import Config
from mmengine.dist import barrier, is_distributed, is_main_process
from mmengine.runner import Runner
from torch import nn

from mmillume.datasets.checks import check_data
from mmillume.engine.checkpoints import read_checkpoint, run_checkpoints, write_checkpoint
from mmillume.engine.optimizer import GuardedOptimWrapper
from mmillume.errors import UserError
from mmillume.recipe.recipe import Recipe

_RUN_FILES = re.compile(r"\d{8}_\d{6}|(iter|best)_.*\.pth|last_checkpoint")
_RUN_NUMBERS = itertools.count(1)


@RUNNERS.register_module()
class UDARunner(Runner):
    """Runs an ``AdaptiveModel`` with ``UDATrainLoop``."""

    _resume: bool | str  # "latest" takes the folder's last checkpoint even if load_from is set
    _load_from: str | None

    def __init__(self, *args: Any, experiment_name: str | None = None, **kwargs: Any) -> None:
        # MMEngine shares one logger and one visualizer among a process's runs of the same name.
        name = f"{experiment_name or 'run'}{next(_RUN_NUMBERS)}"
        super().__init__(*args, experiment_name=name, **kwargs)

    @classmethod
    def from_cfg(cls, cfg: Config) -> "UDARunner":
        runner = super().from_cfg(cfg)
        if _unlabelled(cfg.get("val_dataloader")):
            runner._val_dataloader = runner._val_loop = runner._val_evaluator = None
        return runner

    def setup_env(self, env_cfg: dict) -> None:
        # MMEngine's launchers assume a GPU.
        on_cpu = self.launcher == "pytorch" and not torch.cuda.is_available()
        if on_cpu and not is_distributed():
            torch.distributed.init_process_group("gloo")
        super().setup_env(env_cfg)

    def wrap_model(self, model_wrapper_cfg: dict | None, model: nn.Module) -> nn.Module:
        """Leave the model unwrapped: ``TrainingStep`` averages gradients outside its graph."""
        return model.to("cuda" if torch.cuda.is_available() else "cpu")

    def build_optim_wrapper(self, optim_wrapper: Any) -> GuardedOptimWrapper:
        if isinstance(optim_wrapper, GuardedOptimWrapper):
            return optim_wrapper
        self.logger.addFilter(_not_about_one_parameter)
        configured = super().build_optim_wrapper(optim_wrapper)
        return GuardedOptimWrapper(configured, self.model.speed.fused_optimizer)

    @cached_property
    def recipe(self) -> Recipe:
        """Built at first use, which is after the model has its starting weights."""
        return Recipe(self.model, **{key: self.cfg.get(key) for key in Recipe.KEYS})

    def train(self) -> nn.Module:
        validation = None if self.val_loop is None else self.val_dataloader.dataset
        for line in check_data(self.train_dataloader.dataset, validation, self.model.classes):
            self.logger.info(line)
        if self._resume == "latest" or (self._resume and self._load_from is None):
            if saved := run_checkpoints(self.work_dir):
                self._load_from = str(saved[-1])
            else:  # as a new run would, so from load_from if that is set
                self._resume = False
                self.logger.info(f"No checkpoint in {self.work_dir}, so the run starts at step 0.")
        if self._load_from is not None:
            self.model.pretrained_weights = None  # the checkpoint would overwrite them
        return super().train()

    def test(self) -> dict:
        if _unlabelled(self.cfg.get("test_dataloader")):
            raise UserError(
                "There is nothing to score on: set test_dataloader.dataset.ann_file and img_dir. "
                "Without labels, use `mmillume detect` or `mmillume rank`."
            )
        found = tuple(self.test_dataloader.dataset.metainfo["classes"])
        if found != self.model.classes:
            raise UserError(
                f"The test set's classes are {list(found)}, but model.classes is "
                f"{list(self.model.classes)}. Give both the same names in the same order."
            )
        return super().test()

    def dump_config(self) -> None:
        """Left to ``claim_work_dir``: a test must not overwrite a run's config."""

    def claim_work_dir(self) -> None:
        """Move aside whatever this run would overwrite or be mistaken for, and save the config."""
        barrier()
        if not is_main_process():
            return
        folder = Path(self.work_dir)
        for partial in folder.glob(".iter_*.partial"):
            partial.unlink()
        copy = folder / Path(self.cfg.filename or "config.py").name
        if self._resume and self._load_from and Path(self._load_from).parent.samefile(folder):
            saved, start = run_checkpoints(folder), Path(self._load_from).name
            names = [path.name for path in saved]
            old = saved[names.index(start) + 1 :] if start in names else saved
        else:
            old = [p for p in folder.iterdir() if _RUN_FILES.fullmatch(p.name)]
            old.remove(Path(self.log_dir))
            if copy.exists() and not copy.samefile(self.cfg.filename or os.devnull):
                old.append(copy)
        if old:
            (folder / "earlier").mkdir(exist_ok=True)
            aside = Path(tempfile.mkdtemp(prefix=f"{self.timestamp}_", dir=folder / "earlier"))
            aside.chmod(folder.stat().st_mode)
            for path in old:
                path.rename(aside / path.name)
            self.logger.info(f"Moved the files of an earlier run to {aside}.")
        if not copy.exists():
            copy.write_text(self.message_hub.get_info("cfg"), encoding="utf-8")

    def save_checkpoint(
        self, out_dir: str | Path, filename: str, meta: dict | None = None, **options: Any
    ) -> None:
        """Save the scored weights as ``state_dict``, beside all that a resume needs."""
        if not is_main_process():
            return
        average = self.recipe.average
        checkpoint = {
            "meta": {
                "epoch": 0,
                "iter": self.iter + 1,
                "seed": self.seed,
                "cfg": self.message_hub.get_info("cfg"),
                "dataset_meta": self.train_dataloader.dataset.metainfo,
                **(meta or {}),
            },
            "state_dict": (self.model if average is None else average.model).state_dict(),
            "recipe": self.recipe.state_dict(),
            "optimizer": self.optim_wrapper.state_dict(),
        }
        self.call_hook("before_save_checkpoint", checkpoint=checkpoint)
        write_checkpoint(Path(out_dir, filename), checkpoint)

    def load_checkpoint(self, filename: str, **options: Any) -> dict:
        checkpoint = read_checkpoint(filename)
        self.call_hook("after_load_checkpoint", checkpoint=checkpoint)
        if classes := checkpoint["meta"].get("dataset_meta", {}).get("classes"):
            self.model.check_classes(classes)
        self.model.load_state_dict(checkpoint["state_dict"], strict=False)  # it checks the keys
        self._has_loaded = True
        self.logger.info(f"Loaded {filename}")
        return checkpoint

    def resume(self, filename: str, **options: Any) -> None:
        checkpoint = self.load_checkpoint(filename)
        if "optimizer" not in checkpoint or (
            checkpoint["state_dict"].keys() != self.model.state_dict().keys()
        ):
            raise UserError(
                f"{filename} lacks the training state of this model, so it cannot be resumed. "
                "Start a new run from its weights with load_from."
            )
        self.recipe.load_state_dict(checkpoint["recipe"])
        if not self.optim_wrapper.resume(checkpoint["optimizer"]):
            self.logger.warning(
                "The checkpoint was trained with another optimiser, so the config's starts without "
                "momentum. The config saved in the run's folder would continue it exactly."
            )
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Detected call of")  # no optimiser step in between
            for _ in range(checkpoint["meta"]["iter"]):
                for scheduler in self.param_schedulers or ():
                    if not scheduler.by_epoch:
                        scheduler.step()
        self._seed, self.train_loop._iter = checkpoint["meta"]["seed"], checkpoint["meta"]["iter"]
        self.logger.info(f"Resumed after step {self.iter}")


def _not_about_one_parameter(record: logging.LogRecord) -> bool:
    """``paramwise_cfg`` would log three lines for each parameter."""
    return not str(record.msg).startswith("paramwise_options")


def _unlabelled(dataloader: dict | None) -> bool:
    dataset = (dataloader or {}).get("dataset", {})
    return dataset.get("type") == "LabelledImages" and dataset.get("ann_file") is None
