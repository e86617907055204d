"""Getting each step's scalars into MMEngine's log without stalling the device."""

import logging
import math
from collections import defaultdict, deque
from typing import Any, NamedTuple

import torch
from mmdet.registry import HOOKS
from mmengine.dist import all_gather_object
from mmengine.hooks import RuntimeInfoHook
from mmengine.runner import Runner
from torch import Tensor

from mmillume.errors import UserError

MAX_SKIPPED_IN_A_ROW = 10
_HISTORY = 1000  # MMEngine keeps a million values of each scalar, and copies them at every step


class _Pending(NamedTuple):
    step: int
    names: list[str]
    values: Tensor
    arrival: torch.cuda.Event | None
    paths: list[str]
    finite_here: Tensor | None


class StepLog:
    """Reads a step's scalars once later steps are queued, and watches for non-finite ones."""

    def __init__(self, runner: Runner) -> None:
        self.runner = runner
        self._pending: deque[_Pending] = deque()
        self._details: dict[str, list[float]] = defaultdict(list)
        self._skipped = 0

    def add(
        self,
        step: int,
        names: list[str],
        values: Tensor,
        paths: list[str],
        finite_here: Tensor | None,
    ) -> None:
        """``values`` are the ranks' means. ``finite_here`` says whether this rank's were finite."""
        on_host, arrival = values.to("cpu", non_blocking=values.is_cuda), None
        if values.is_cuda:
            arrival = torch.cuda.Event()
            arrival.record()
        self._pending.append(_Pending(step, names, on_host, arrival, paths, finite_here))
        while len(self._pending) > (2 if values.is_cuda else 0):
            self._read(self._pending.popleft())

    def flush(self, step: int) -> None:
        """Bring the log up to ``step``, just before a line of it is written."""
        while self._pending:
            self._read(self._pending.popleft())
        if self._details:
            means = {name: sum(values) / len(values) for name, values in self._details.items()}
            self.runner.visualizer.add_scalars(means, step=step)
            self._details.clear()
        for history in self.runner.message_hub.log_scalars.values():
            history.max_length = _HISTORY

    def _read(self, entry: _Pending) -> None:
        if entry.arrival is not None:
            entry.arrival.synchronize()
        scalars = dict(zip(entry.names, entry.values.tolist()))
        if math.isfinite(scalars["loss"] + scalars["grad_norm"]):
            self._skipped = 0
            for name, value in scalars.items():
                if "/" in name:  # one for each class: too many for a line of text
                    self._details[name].append(value)
                else:
                    self.runner.message_hub.update_scalar(f"train/{name}", value)
            return
        self._skipped += 1
        broken = [name for name, value in scalars.items() if not math.isfinite(value)]
        # Every rank sees the same means, so all come here for the same step.
        sound = entry.finite_here is not None and bool(entry.finite_here)
        ranks = all_gather_object((sound, entry.paths))
        guilty = [paths for sound, paths in ranks if not sound] or [paths for _, paths in ranks]
        images = ", ".join(path for paths in guilty for path in paths)
        problem = f"{', '.join(broken)} not finite at step {entry.step} on {images}"
        if self._skipped >= MAX_SKIPPED_IN_A_ROW:
            raise UserError(
                f"Stopped after {self._skipped} skipped steps in a row: {problem}. The checkpoints "
                "are sound. Lower optim_wrapper.optimizer.lr, or run `mmillume check_data`."
            )
        self.runner.logger.log(logging.WARNING, f"Skipped a step: {problem}.")


@HOOKS.register_module()
class DeferredRuntimeInfoHook(RuntimeInfoHook):
    """Leaves the step's scalars to ``StepLog``; reading them here would wait for the device."""

    def after_train_iter(self, *args: Any, **kwargs: Any) -> None:
        pass
