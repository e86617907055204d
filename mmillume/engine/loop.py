"""The training loop: MMEngine's hooks around ``TrainingStep``."""

import copy
import os
from typing import Any

import torch
from mmdet.registry import LOOPS
from mmengine.dist import get_world_size
from mmengine.hooks import LoggerHook
from mmengine.runner import BaseLoop

from mmillume.engine.log import StepLog
from mmillume.engine.step import TrainingStep
from mmillume.errors import UserError


@LOOPS.register_module()
class UDATrainLoop(BaseLoop):
    """Trains for ``max_iters`` steps, and validates every ``val_interval`` and after the last.

    MMEngine's own loop would load and discard every past batch on a resume.
    """

    max_epochs = 1

    def __init__(
        self, runner: Any, dataloader: dict, max_iters: int, val_interval: int | None = None
    ) -> None:
        super().__init__(runner, _loader_settings(runner, dataloader))
        self.max_iters, self.val_interval = max_iters, val_interval or max_iters
        self._epoch = self._iter = 0
        self.stop_training = False
        runner.visualizer.dataset_meta = self.dataloader.dataset.metainfo

    @property
    def epoch(self) -> int:
        return self._epoch

    @property
    def iter(self) -> int:
        return self._iter

    def run(self) -> Any:
        runner = self.runner
        runner.claim_work_dir()
        runner.call_hook("before_train")
        runner.call_hook("before_train_epoch")
        runner.model.train()
        step = TrainingStep(runner.recipe, runner.optim_wrapper, runner.seed, self.max_iters)
        runner.logger.info(step.describe())
        log, loggers = StepLog(runner), [h for h in runner.hooks if isinstance(h, LoggerHook)]
        for hook in loggers:
            hook.interval = min(hook.interval, self.max_iters)

        self.dataloader.sampler.seed = runner.seed  # a resume brings its own
        self.dataloader.sampler.seek(self._iter * self.dataloader.batch_size)
        batches = iter(self.dataloader)
        while self._iter < self.max_iters and not self.stop_training:
            try:
                data = next(batches)
            except UserError as error:  # a worker wraps the message in its traceback
                raise UserError(str(error).strip().rpartition("UserError: ")[2]) from None
            done = self._iter + 1
            runner.call_hook("before_train_iter", batch_idx=self._iter, data_batch=data)
            names, values = step(data, self._iter)
            log.add(done, names, values, data["paths"])
            if done == self.max_iters or any(done % hook.interval == 0 for hook in loggers):
                log.flush(done)
            outputs = dict(zip(names, values))
            runner.call_hook(
                "after_train_iter", batch_idx=self._iter, data_batch=data, outputs=outputs
            )
            self._iter = done
            if done % self.val_interval == 0 and done < self.max_iters:
                with runner.recipe.scored_weights():
                    self._validate()
                runner.model.train()

        del batches, step
        runner.recipe.finish()
        self._validate()
        runner.call_hook("after_train_epoch")
        runner.call_hook("after_train")
        return runner.model

    def _validate(self) -> None:
        if self.runner.val_loop is not None:
            self.runner.val_loop.run()


def _loader_settings(runner: Any, configured: dict) -> dict:
    settings = copy.deepcopy(configured)
    source, target = ratio = settings["sampler"].get("ratio", (1, 1))
    groups, remainder = divmod(settings["batch_size"], source + target)
    if remainder or not groups or source < 1:
        raise UserError(
            f"train_dataloader.batch_size counts source and target images together, so it must be "
            f"a multiple of {source + target} for the ratio {ratio}, not {settings['batch_size']}."
        )
    if runner.model.aligns or runner.cfg.get("teacher") is not None:
        if not target:
            raise UserError(f"This recipe needs target images, but the sampler's ratio is {ratio}.")
    else:  # a baseline draws the source images that its method would, and no others
        settings["batch_size"], settings["sampler"]["ratio"] = groups * source, (source, 0)
        settings["dataset"]["target"] = None
    on_gpu = runner.model.class_names.is_cuda
    if settings.get("num_workers") is None:  # on a CPU, workers would take the model's cores
        ranks_here = min(get_world_size(), torch.cuda.device_count() or 1)
        cores = (os.cpu_count() or 1) // ranks_here
        settings["num_workers"] = max(1, min(8, cores - 1)) if on_gpu else 0
    settings.setdefault("pin_memory", on_gpu)
    return settings
