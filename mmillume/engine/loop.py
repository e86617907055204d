"""The training loop: MMEngine's hooks around ``TrainingStep``."""

import logging
import math
from collections.abc import Iterator
from contextlib import closing
from typing import Any

from mmdet.registry import LOOPS
from mmengine.dist import get_world_size
from mmengine.hooks import LoggerHook
from mmengine.runner import BaseLoop

from mmillume.engine.checkpoints import SafeCheckpointHook
from mmillume.engine.loaders import training_batches, training_settings
from mmillume.engine.log import StepLog
from mmillume.engine.schedule import step_schedulers
from mmillume.engine.step import TrainingStep
from mmillume.engine.stopping import StopRequest
from mmillume.engine.terminal import Progress
from mmillume.errors import SHOWN, Interrupted, UserError


@LOOPS.register_module()
class UDATrainLoop(BaseLoop):
    """Trains for ``max_iters`` steps, and validates every ``val_interval`` and after the last.

    With ``stop_at``, the same run is saved after that step and goes no further. An epoch is one
    pass over the labelled images. MMEngine's own loop would load every past batch on a resume.
    """

    def __init__(
        self,
        runner: Any,
        dataloader: dict,
        max_iters: int,
        val_interval: int | None = None,
        stop_at: int | None = None,
    ) -> None:
        counts = dict(max_iters=max_iters, val_interval=val_interval or 1, stop_at=stop_at or 1)
        for name, count in counts.items():
            if not isinstance(count, int) or count < 1:
                raise UserError(f"train_cfg.{name} is a whole number of steps, not {count!r}.")
        super().__init__(runner, training_settings(runner, dataloader))
        self.max_iters, self.val_interval = max_iters, val_interval or max_iters
        self.stop_at = max_iters if stop_at is None else min(stop_at, max_iters)
        sampler = self.dataloader.sampler
        drawn = (
            self.dataloader.batch_size * get_world_size() * sampler.ratio[0] / sum(sampler.ratio)
        )
        self.epoch_length = math.ceil(sampler.lengths[0] / drawn)
        self.max_epochs = math.ceil(max_iters / self.epoch_length)
        self._epoch = self._iter = 0
        self.stop_training = False
        runner.visualizer.dataset_meta = self.dataloader.dataset.metainfo

    @property
    def epoch(self) -> int:
        return self._epoch

    @property
    def iter(self) -> int:
        return self._iter

    def seek(self, steps: int) -> None:
        """Take up a run after ``steps`` steps, with the schedulers where they were then."""
        for self._iter in range(1, steps + 1):
            step_schedulers(self.runner.param_schedulers, by_epoch=False)
            self._end_epoch()

    def run(self) -> Any:
        runner, start = self.runner, self._iter
        runner.claim_work_dir()
        runner.call_hook("before_train")
        runner.call_hook("before_train_epoch")
        with StopRequest() as request:
            signal = self._train(request) if start < self.stop_at else 0
            if start < self._iter < self.max_iters:
                for hook in runner.hooks:
                    if isinstance(hook, SafeCheckpointHook):
                        hook.save(runner, self._iter)
        if signal := signal or (request.signal if get_world_size() == 1 else 0):
            raise Interrupted(
                f"Stopped and saved after step {self._iter:,} of {self.max_iters:,}. "
                f"To continue, run {runner.resume_command}",
                signal,
            )
        runner.recipe.finish()
        if self._iter == self.max_iters or self.stop_training:
            self._validate()
        runner.call_hook("after_train_epoch")
        runner.call_hook("after_train")
        return runner.model

    def _train(self, request: StopRequest) -> int:
        """Run the steps. Returns the signal that ended them, or 0."""
        runner, recipe = self.runner, self.runner.recipe
        runner.model.train()
        step = TrainingStep(recipe, runner.optim_wrapper, runner.seed, self.max_iters)
        runner.logger.info(step.describe(), extra=SHOWN)
        log, loggers = StepLog(runner), [h for h in runner.hooks if isinstance(h, LoggerHook)]
        for hook in loggers:
            hook.interval = min(hook.interval, self.max_iters)
        self.dataloader.sampler.seed = runner.seed  # a resume brings its own
        self.dataloader.sampler.seek(self._iter * self.dataloader.batch_size)
        title = runner.cfg.get("title")
        shown = runner.rank == 0 and bool(title or runner.terminal.level <= logging.INFO)
        teaches = recipe.teaches((self.stop_at - 1) / self.max_iters)
        batches: Iterator[dict]
        with (
            training_batches(self.dataloader) as batches,
            closing(Progress(title or "Training", self._iter, self.stop_at, shown)) as progress,
        ):
            while self._iter < self.stop_at and not self.stop_training:
                data, done = next(batches), self._iter + 1
                runner.call_hook("before_train_iter", batch_idx=self._iter, data_batch=data)
                names, values = step(data, self._iter)
                log.add(done, names, values, data["paths"], step.finite_here)
                if done == self.stop_at or any(done % hook.interval == 0 for hook in loggers):
                    log.flush(done)
                outputs = dict(zip(names, values))
                runner.call_hook(
                    "after_train_iter", batch_idx=self._iter, data_batch=data, outputs=outputs
                )
                self._iter = done
                self._end_epoch()
                progress.update(done, teaches and not recipe.teaches(done / self.max_iters))
                if signal := request.agreed(done):
                    return signal
                if done % self.val_interval == 0 and done < self.stop_at:
                    self._validate_between_steps(request)
                    if signal := request.agreed(0):
                        return signal
        return 0

    def _end_epoch(self) -> None:
        if self._iter % self.epoch_length == 0:
            step_schedulers(self.runner.param_schedulers, by_epoch=True)

    def _validate_between_steps(self, request: StopRequest) -> None:
        try:
            with self.runner.recipe.scored_weights():
                self._validate()
        except RuntimeError:
            if not request.signal:  # which ends the validation's workers
                raise
        self.runner.model.train()

    def _validate(self) -> None:
        if self.runner.val_loop is not None:
            self.runner.metrics = self.runner.val_loop.run()
