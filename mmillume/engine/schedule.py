"""Schedulers that count epochs, in a run that counts steps."""

import warnings
from typing import Any

from mmillume.errors import UserError


def check_schedulers(schedulers: list[dict], epochs: int, epoch_length: int) -> None:
    """Refuse an epoch that the run never reaches: it was meant as a step, or for a longer run."""
    for settings in schedulers:
        if "Plateau" in str(settings.get("type")):
            raise UserError(
                f"param_scheduler: {settings['type']} would steer training by the target's labels."
            )
        marks = [settings.get(key) or 0 for key in ("begin", "step_size", "T_max")]
        marks += settings.get("milestones") or [settings.get("end", 0)]
        if settings.get("by_epoch", True) and max(marks) > epochs:
            raise UserError(
                f"param_scheduler: {settings.get('type')} counts epochs, up to {max(marks):,}, but "
                f"the run has {epochs:,} of {epoch_length:,} steps. Give it by_epoch=False to "
                "count steps, or change its epochs or train_cfg.max_iters."
            )


def step_schedulers(schedulers: list[Any] | None, by_epoch: bool) -> None:
    """Advance the schedulers that count epochs, or those that count steps."""
    with warnings.catch_warnings():
        warnings.filterwarnings(
            "ignore", "Detected call of"
        )  # a resume skips the optimiser's steps
        for scheduler in schedulers or ():
            if scheduler.by_epoch == by_epoch:
                scheduler.step()
