"""Timing one config's training and inference, through the real runner and loader."""

import statistics
import sys
import time
from collections.abc import Sequence
from itertools import cycle, islice, pairwise
from typing import Any

import torch
from mmengine import Config
from mmengine.dataset import pseudo_collate
from mmengine.hooks import Hook
from torch import Tensor
from torch.utils._pytree import tree_map_only

import mmillume.plugin  # noqa: F401
from mmillume.cli import build_runner
from mmillume.engine.step import TrainingStep
from mmillume.inference.fast import accelerate
from mmillume.models.partner import SOURCE_IMAGES

INFERENCE_BATCHES = (1, 8)
_KEPT_BATCHES = 8


def _now() -> float:
    """Seconds. With one thread they are CPU time, which other programs do not add to."""
    alone = torch.get_num_threads() == 1 and not torch.cuda.is_available()
    return time.process_time() if alone else time.perf_counter()


class _Clock:
    """Marks moments on the device's own clock, without waiting for the device."""

    def __init__(self) -> None:
        self.marks: list[Any] = []

    def mark(self) -> None:
        if torch.cuda.is_available():
            self.marks.append(torch.cuda.Event(enable_timing=True))
            self.marks[-1].record()
        else:
            self.marks.append(_now())

    def milliseconds(self) -> list[float]:
        if torch.cuda.is_available():
            torch.cuda.synchronize()
            return [start.elapsed_time(end) for start, end in pairwise(self.marks)]
        return [1000 * (end - start) for start, end in pairwise(self.marks)]


class _Stopwatch(Hook):
    """Times the steps, keeps some batches, and stops the run after ``steps``."""

    def __init__(self, steps: int) -> None:
        self.steps, self.clock = steps, _Clock()
        self.batches: list[dict] = []
        self.peaks = {"peak_gib": 0.0}

    def after_train_iter(
        self, runner: Any, batch_idx: int, data_batch: Any = None, **_: Any
    ) -> None:
        self.clock.mark()
        done = len(self.clock.marks)
        if done == 1:
            self.first_step = _now()
        if done <= _KEPT_BATCHES:
            self.batches.append(data_batch)
        if done % 10 == 0 or done == self.steps:  # before each line of the log resets the peaks
            self.peaks = {k: max(v, self.peaks.get(k, 0)) for k, v in _peak_memory().items()}
        runner.train_loop.stop_training = done == self.steps


def _peak_memory() -> dict[str, float]:
    """Tensors on the GPU and all that torch holds there, or else the whole process."""
    if torch.cuda.is_available():
        return {
            "peak_gib": torch.cuda.max_memory_allocated() / 2**30,
            "reserved_gib": torch.cuda.max_memory_reserved() / 2**30,
        }
    if sys.platform == "win32":
        return {}
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    return {"peak_gib": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 2**30}


def measure(config: Config, steps: int, folder: str, fast: bool = True) -> dict[str, Any]:
    """Time ``steps`` steps from random weights, after as many to warm up, and then inference.

    ``fast`` runs inference as ``mmillume detect`` does. The keys are in docs/performance.md.
    """
    config, schedule, burn_in = config.copy(), config.train_cfg.max_iters, 0
    if (teacher := config.get("teacher")) is not None:
        config.teacher, burn_in = dict(teacher, start=0), teacher.get("start", 1 / 3)
    config.merge_from_dict(
        {
            "default_hooks.checkpoint": None,
            "train_cfg.max_iters": max(schedule, 2 * steps),
            **dict.fromkeys(("val_dataloader", "val_cfg", "val_evaluator", "load_from", "weights")),
        }
    )
    config.update(work_dir=folder, log_level="WARNING", resume=False)
    if torch.cuda.is_available():
        torch.cuda.reset_peak_memory_stats()
    start, watch = _now(), _Stopwatch(2 * steps)
    runner = build_runner(config)
    runner.model.skip_pretrained()
    if partner := getattr(runner.model, "partner", None):  # timed as one that has proved useful
        partner.seen[0] = SOURCE_IMAGES
        for counted in (partner.calibration.counts, partner.calibration.chances):
            counted.fill_(0.51)
    runner.register_hook(watch)
    runner.train()
    times = watch.clock.milliseconds()[-steps:]
    measured = {
        "ms": statistics.median(times),
        "mean_ms": statistics.mean(times),
        "first_step_s": watch.first_step - start,
        **watch.peaks,
    }
    measured |= _time_steps_alone(runner, watch.batches, steps, burn_in, schedule)
    item, model = runner.train_dataloader.dataset.source[0], runner.model.eval()
    if runner.recipe.frozen is not None:
        model.backbone.recall = None  # `detect` keeps no features
    if runner.recipe.partner is not None:
        model.partner.recall = None
    with accelerate(model)() if fast else torch.no_grad():
        for size in INFERENCE_BATCHES:
            measured[f"infer{size}_ms"] = _time_inference(model, item, size, max(1, steps // size))
    return measured


def _time_steps_alone(
    runner: Any, loaded: list[dict], steps: int, burn_in: float, schedule: int
) -> dict[str, Any]:
    """Steps on batches that lie on the device, and what they add up to over the ``schedule``."""
    step = TrainingStep(runner.recipe, runner.optim_wrapper, 0, schedule)
    runner.model.train()
    batches = tree_map_only(Tensor, lambda tensor: tensor.to(step.device), loaded)
    warm_up = 3 * len(batches) if step.device.type == "cuda" else 0  # until graphs are replayed

    def median(batches: Sequence[dict], count: int, skipped: int) -> float:
        clock = _Clock()
        clock.mark()
        for data in islice(cycle(batches), skipped + count):
            step(data, 0)
            clock.mark()
        return statistics.median(clock.milliseconds()[skipped:])

    def first_sight(which: slice, usual: float, count: int) -> float:
        """The time to fill the cache for ``count`` images like those of a batch's ``which``."""
        unseen = [{**data, "pixels": data["pixels"].clone()} for data in batches[:steps]]
        for data in unseen:
            data["pixels"][which] ^= 1
        if not (drawn := len(unseen[0]["sizes"][which])):
            return 0
        return max(0, median(unseen, len(unseen), 0) - usual) * min(count / drawn, schedule)

    labelled = len(batches[0]["truth"].labels)
    source, target, target_labels = runner.train_dataloader.dataset.lengths
    late = early = median(batches, steps, warm_up)
    filling = first_sight(slice(labelled, None), late, target)
    if burn_in:
        runner.recipe.teacher.start = burn_in
        early = median(batches, steps, max(warm_up, len(batches)))
    filling += first_sight(slice(labelled), early, source + target_labels)
    whole = schedule * (burn_in * early + (1 - burn_in) * late) + filling
    return {
        "alone_ms": late,
        "burn_in_ms": early,
        "schedule_min": whole / 60_000,
        "parts": step.parts,
        "fast_path": step.describe(),
    }


def _time_inference(model: Any, item: dict, size: int, repeats: int) -> float:
    """From a batch of resized images on the host to detections on the host."""
    times, warm_up = [], 3 if torch.cuda.is_available() else 1
    for _ in range(warm_up + repeats):
        sample = item["data_samples"]
        batch = pseudo_collate(
            [{**item, "data_samples": type(sample)(metainfo=sample.metainfo)}] * size
        )
        start = _now()
        with torch.no_grad():
            for result in model.test_step(batch):
                result.pred_instances.bboxes.cpu()
        times.append(1000 * (_now() - start))
    return statistics.median(times[warm_up:])
