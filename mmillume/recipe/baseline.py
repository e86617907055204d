"""The fair baseline of a config: every ingredient that needs no target image."""

import math

from mmengine import Config

NO_ADAPTATION = {"model.domain_weight": 0.0, "teacher": None}


def fair_baseline(config: Config) -> Config:
    """A copy of ``config`` with no teacher and no alignment. The network stays as it is."""
    baseline = config.copy()
    baseline.merge_from_dict(NO_ADAPTATION)
    return baseline


def shared_steps(config: Config) -> int:
    """How many first steps a run of ``config`` has in common with its fair baseline."""
    teacher = config.get("teacher")
    if teacher is None or teacher.get("align_early", True):
        return 0
    return math.floor(teacher.get("start", 1 / 3) * config.train_cfg.max_iters)
