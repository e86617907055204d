"""What MMEngine's runner would set for the whole process and for good, set only for a run."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import cv2
import torch
from mmengine.dist import init_dist, is_distributed

from mmillume.errors import UserError

_STARTED_BY = {"pytorch": ("RANK", "torchrun"), "slurm": ("SLURM_PROCID", "srun")}


def join_ranks(launcher: str, settings: dict) -> None:
    """Connect to the other processes of a launch."""
    if is_distributed():
        return
    if launcher in _STARTED_BY and _STARTED_BY[launcher][0] not in os.environ:
        raise UserError(
            f"--launcher {launcher} is for a process that {_STARTED_BY[launcher][1]} has started. "
            "`mim train mmillume` takes the same option, and starts them."
        )
    if launcher == "pytorch" and not torch.cuda.is_available():  # MMEngine assumes a GPU
        torch.distributed.init_process_group("gloo")
    else:
        init_dist(launcher, **settings)


@contextmanager
def loading_settings(env_cfg: dict) -> Iterator[None]:
    """Within the block, OpenCV has no threads to fork, and workers may hold many files open."""
    with ExitStack() as undo:
        undo.callback(cv2.setNumThreads, cv2.getNumThreads())
        cv2.setNumThreads(env_cfg.get("mp_cfg", {}).get("opencv_num_threads", 0))
        if env_cfg.get("cudnn_benchmark"):
            undo.callback(
                setattr, torch.backends.cudnn, "benchmark", torch.backends.cudnn.benchmark
            )
            torch.backends.cudnn.benchmark = True
        if sys.platform != "win32":
            import resource

            soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
            if 0 <= soft < (wanted := env_cfg.get("resource_limit", 4096)):
                undo.callback(resource.setrlimit, resource.RLIMIT_NOFILE, (soft, hard))
                allowed = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
                resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
        yield
