"""MMEngine's runner, with safe checkpoints, exact resume and checks before the first step."""

import copy
import itertools
import logging
import shlex
import shutil
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from mmdet.registry import DATASETS, RUNNERS
from mmengine import Config
from mmengine.dist import broadcast_object_list, get_dist_info, is_main_process
from mmengine.logging import MMLogger
from mmengine.runner import Runner
from torch import nn
from torch.utils.data import DataLoader

from mmillume.compat.cards import check_card
from mmillume.compat.environment import join_ranks, loading_settings
from mmillume.datasets.checks import check_data, check_scored
from mmillume.datasets.fingerprint import fingerprint
from mmillume.engine import work_dir
from mmillume.engine.checkpoints import check_trained_as, read_checkpoint, write_checkpoint
from mmillume.engine.loaders import START_METHOD, usable_cores
from mmillume.engine.optimizer import GuardedOptimWrapper
from mmillume.engine.run_state import restore, snapshot
from mmillume.engine.schedule import check_schedulers
from mmillume.engine.start import start_from
from mmillume.engine.terminal import (
    Terminal,
    describe_scores,
    library_warnings_logged,
    worth_logging,
)
from mmillume.errors import SHOWN, UserError
from mmillume.outputs import check_folder, lock_folder
from mmillume.paths import find_checkpoint, run_checkpoints
from mmillume.recipe.frozen import frozen_features
from mmillume.recipe.recipe import Recipe

_RUN_NUMBERS = itertools.count(1)


@RUNNERS.register_module()
class UDARunner(Runner):
    """Runs an ``AdaptiveModel`` with ``UDATrainLoop``.

    The config's ``resume`` is True for ``load_from`` or else the folder's last checkpoint,
    "latest" for that checkpoint in any case, or the path of any run's checkpoint.
    """

    _resume: bool | str | Path
    _load_from: str | None

    def __init__(self, *args: Any, experiment_name: str | None = None, **kwargs: Any) -> None:
        self.metrics: dict[str, Any] = {}  # of the latest validation
        # MMEngine shares one logger and one visualizer among a process's runs of the same name.
        name = f"{experiment_name or 'run'}{next(_RUN_NUMBERS)}"
        super().__init__(*args, experiment_name=name, **kwargs)

    @classmethod
    def from_cfg(cls, cfg: Config) -> "UDARunner":
        check_folder(cfg["work_dir"])
        runner = super().from_cfg(cfg)
        if _unlabelled(cfg.get("val_dataloader")):
            runner._val_dataloader = runner._val_loop = runner._val_evaluator = None
        return runner

    def setup_env(self, env_cfg: dict) -> None:
        """As MMEngine's, but it leaves the process's start method, threads and limits alone."""
        self._start_method = env_cfg.get("mp_cfg", {}).get("mp_start_method", START_METHOD)
        if self.distributed:
            join_ranks(self.launcher, env_cfg.get("dist_cfg", {}))
        if torch.cuda.is_available():
            check_card(torch.device("cuda"))
        self._rank, self._world_size = get_dist_info()
        self._timestamp = _on_first_rank(lambda: work_dir.new_log_folder(Path(self.work_dir)).name)

    def build_logger(self, log_level: int | str = "INFO", **options: Any) -> MMLogger:
        """``log_level`` is the terminal's. The file always gets what ``INFO`` gives."""
        self.terminal = Terminal(log_level if self.rank == 0 else logging.ERROR)
        # MMEngine offers no plain handler with an encoding. With no size given, this is one.
        file = dict(type="RotatingFileHandler", encoding="utf-8", errors="backslashreplace")
        level = min(self.terminal.level, logging.INFO)
        logger = super().build_logger(level, file_handler_cfg=file, **options)
        logger.handlers[0] = self.terminal
        logger.addFilter(worth_logging)
        return logger

    def build_model(self, model: nn.Module | dict) -> nn.Module:
        with library_warnings_logged(self.logger):
            return super().build_model(model)

    def wrap_model(self, model_wrapper_cfg: dict | None, model: nn.Module) -> nn.Module:
        """Leave the model unwrapped: ``TrainingStep`` averages gradients outside its graph."""
        return model.to("cuda" if torch.cuda.is_available() else "cpu")

    def build_dataloader(self, dataloader: Any, *args: Any, **kwargs: Any) -> DataLoader:
        if isinstance(dataloader, dict) and dataloader.get("num_workers"):
            dataloader = dict(multiprocessing_context=self._start_method) | dict(dataloader)
            dataloader["num_workers"] = min(dataloader["num_workers"], usable_cores())
        return super().build_dataloader(dataloader, *args, **kwargs)

    def build_optim_wrapper(self, optim_wrapper: Any) -> GuardedOptimWrapper:
        if isinstance(optim_wrapper, GuardedOptimWrapper):
            return optim_wrapper
        configured = super().build_optim_wrapper(optim_wrapper)
        return GuardedOptimWrapper(configured, self.model.speed.fused_optimizer)

    def build_param_scheduler(self, scheduler: Any) -> list:
        loop, settings = self.train_loop, [scheduler] if isinstance(scheduler, dict) else scheduler
        check_schedulers(settings, loop.max_epochs, loop.epoch_length)
        return super().build_param_scheduler(
            [dict(each, epoch_length=loop.epoch_length) for each in settings]
        )

    @cached_property
    def recipe(self) -> Recipe:
        """Built at first use, which is after the model has its starting weights."""
        return Recipe(self.model, **{key: self.cfg.get(key) for key in Recipe.KEYS})

    @cached_property
    def config_text(self) -> str:
        """The config as it is saved: the whole run, without what concerns this start alone."""
        config = copy.deepcopy(self.cfg)
        if config.get("resume") is True:
            config.load_from = None
        config.merge_from_dict({"resume": False, "randomness.seed": self.seed})
        config.train_cfg.pop("stop_at", None)
        return config.pretty_text

    def train(self) -> nn.Module:
        with self._running() as stack:
            try:
                _on_first_rank(lambda: stack.enter_context(lock_folder(self.work_dir)))
            except UserError:
                shutil.rmtree(self.log_dir, ignore_errors=True)  # this start's own
                raise
            self._choose_start(work_dir.own_checkpoints(Path(self.work_dir)))
            validation = None if self.val_loop is None else self.val_dataloader.dataset
            paired = self.train_dataloader.dataset
            for line in check_data(paired, validation, self.model.classes):
                self.logger.info(line, extra=SHOWN)
            self.data_record = fingerprint(paired) if is_main_process() else {}
            super().train()
        for line in describe_scores(self.metrics) if self.metrics else ():
            self.logger.info(line, extra=SHOWN)
        for last in run_checkpoints(self.work_dir)[-1:]:
            self.logger.info(f"The model is {last}", extra=SHOWN)
        return self.model

    def _choose_start(self, saved: list[Path]) -> None:
        if self._resume == "latest" or (self._resume is True and self._load_from is None):
            if saved:
                self._load_from = str(saved[-1])
            else:  # as a new run would, so from load_from if that is set
                self._resume = False
                self.logger.info(f"No checkpoint in {self.work_dir}: starting anew.", extra=SHOWN)
        elif isinstance(self._resume, str | Path):
            self._load_from = str(self._resume)
        if self._load_from is not None:
            self._load_from = str(find_checkpoint(self._load_from))
            if self.cfg.get("weights") and not self._resume:
                raise UserError("The config sets both `weights` and `load_from`. Keep one of them.")
        if self._load_from is not None or self.cfg.get("weights"):
            self.model.skip_pretrained()  # they would be overwritten

    def _init_model_weights(self) -> None:
        super()._init_model_weights()
        if self._load_from is None and (weights := self.cfg.get("weights")):
            self.logger.info(start_from(self.model, weights, self.cfg.model), extra=SHOWN)

    def test(self) -> dict:
        if _unlabelled(self.cfg.get("test_dataloader")):
            raise UserError(
                "There is nothing to score on: set test_dataloader.dataset.ann_file and img_dir. "
                "Without labels, use `mmillume detect` or `mmillume rank`."
            )
        with self._running():
            found = tuple(self.test_dataloader.dataset.metainfo["classes"])
            if found != self.model.classes:
                raise UserError(
                    f"The test set's classes are {list(found)}, but model.classes is "
                    f"{list(self.model.classes)}. Give both the same names in the same order."
                )
            trained = (
                (self.cfg.get("train_dataloader") or {}).get("dataset", {}).get("target_labels")
            )
            check_scored(self.test_dataloader.dataset, trained and DATASETS.build(trained))
            self.terminal.shows_all = True  # what is left to log is the progress and the scores
            self.load_or_resume()
            frozen_features(self.model)  # as the run's own validation had them
            return super().test()

    @contextmanager
    def _running(self) -> Iterator[ExitStack]:
        with ExitStack() as stack:
            stack.enter_context(library_warnings_logged(self.logger))
            stack.enter_context(loading_settings(self.cfg.get("env_cfg", {})))
            try:
                yield stack
            except Exception as error:
                self.terminal.shows_all = False
                self.logger.info(traceback.format_exc())
                if isinstance(error, UserError) and "UserError: " in str(error):  # from a worker
                    raise UserError(str(error).strip().rpartition("UserError: ")[2]) from None
                raise

    def dump_config(self) -> None:
        """Left to ``claim_work_dir``: a test must not overwrite a run's config."""

    def claim_work_dir(self) -> None:
        """Move aside whatever this run would overwrite or be mistaken for, and save the config."""
        resumed = Path(self._load_from) if self._resume and self._load_from else None
        config, aside = _on_first_rank(
            lambda: work_dir.claim(Path(self.log_dir), self.cfg, self.config_text, resumed)
        )
        self.resume_command = f"`mmillume train {shlex.quote(str(config))} --resume`"
        if self.distributed:
            self.resume_command = "the same command with --resume."
        if aside is not None:
            self.logger.info(f"Moved the files that this start replaces to {aside}", extra=SHOWN)
        self.logger.info(f"The log is {self.logger.log_file}", extra=SHOWN)

    def save_checkpoint(
        self, out_dir: str | Path, filename: str, meta: dict | None = None, **options: Any
    ) -> None:
        if not is_main_process():
            return
        checkpoint = snapshot(self)
        checkpoint["meta"].update(meta or {})
        self.call_hook("before_save_checkpoint", checkpoint=checkpoint)
        write_checkpoint(Path(out_dir, filename), checkpoint)

    def load_checkpoint(self, filename: str, **options: Any) -> dict:
        path = find_checkpoint(filename)
        checkpoint = read_checkpoint(path)
        self.call_hook("after_load_checkpoint", checkpoint=checkpoint)
        if classes := checkpoint["meta"].get("dataset_meta", {}).get("classes"):
            self.model.check_classes(classes)
        check_trained_as(checkpoint, self.cfg, path)
        self.model.load_state_dict(checkpoint["state_dict"], strict=False)  # it checks the keys
        self._has_loaded = True
        self.logger.info(f"Loaded {path}", extra=SHOWN)
        return checkpoint

    def resume(self, filename: str, **options: Any) -> None:
        restore(self, self.load_checkpoint(filename), filename)


def _on_first_rank[T](action: Callable[[], T]) -> T:
    """Run ``action`` once. Every rank gets its result, or its ``UserError``."""
    outcome: list[Any] = [None]
    if is_main_process():
        try:
            outcome = [action()]
        except UserError as error:
            outcome = [error]
    broadcast_object_list(outcome)
    if isinstance(outcome[0], UserError):
        raise outcome[0]
    return outcome[0]


def _unlabelled(dataloader: dict | None) -> bool:
    dataset = (dataloader or {}).get("dataset", {})
    return dataset.get("type") == "LabelledImages" and dataset.get("ann_file") is None
