"""The data loaders' settings, and their worker processes."""

import copy
import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import joblib
from torch.utils.data import DataLoader

from mmillume.engine.stopping import SIGNALS
from mmillume.errors import UserError

# MMEngine's choice, made here for each loader and not for the whole process.
START_METHOD = "spawn" if sys.platform == "win32" else "fork"


def usable_cores() -> int:
    """This rank's share of the cores that the affinity mask and a container's quota allow."""
    return max(1, joblib.cpu_count() // int(os.environ.get("LOCAL_WORLD_SIZE", 1)))


def training_settings(runner: Any, configured: dict) -> dict:
    """``train_dataloader``, checked and completed for the runner's model and recipe."""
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
        settings["num_workers"] = max(1, min(8, usable_cores() - 1)) if on_gpu else 0
    settings.setdefault("pin_memory", on_gpu)
    return settings


@contextmanager
def training_batches(loader: DataLoader) -> Iterator[Iterator[dict]]:
    """The loader's batches, from workers that outlast a signal to the whole job.

    torch raises in the middle of a step when a worker dies, and that step could not be saved.
    """
    start = loader.worker_init_fn
    loader.worker_init_fn = partial(_start_worker, start)
    batches: Any = iter(loader)
    loader.worker_init_fn = start
    try:
        yield batches
    finally:
        if loader.num_workers:  # Python's exit would wait for ever for them to obey SIGTERM
            batches._shutdown_workers()


def _start_worker(start: Callable[[int], None] | None, number: int) -> None:
    for ignored in SIGNALS:
        signal.signal(ignored, signal.SIG_IGN)
    if start is not None:
        start(number)
