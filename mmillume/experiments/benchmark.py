"""Timing one model with our heads and with MMDetection's, through the real runner and loader."""

import gc
import multiprocessing
import statistics
import sys
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import fields
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
from mmdet.registry import RUNNERS
from mmengine import Config
from mmengine.dataset import pseudo_collate
from mmengine.hooks import Hook

import mmillume.plugin  # noqa: F401
from mmillume.experiments.benchmark_images import configured_size, use_made_up_images
from mmillume.experiments.study_plan import STOCK_HEADS
from mmillume.models.speed import Speed

VARIANTS: dict[str, dict[str, Any]] = {
    "ours": {},
    # Everything of the fast path that stock heads allow.
    "stock_tuned": STOCK_HEADS,
    "stock": {
        **STOCK_HEADS,
        "model.speed": {part.name: False for part in fields(Speed)},
        "train_dataloader.dataset.source.cache": False,
        "train_dataloader.dataset.target.cache": False,
        "train_dataloader.pin_memory": False,
    },
}
INFERENCE_BATCHES = (1, 8)


class _Stopwatch(Hook):
    """Marks the end of each step on the device's own clock, and stops the run after ``steps``."""

    def __init__(self, steps: int) -> None:
        self.steps, self.peak_bytes = steps, 0
        self.marks: list[Any] = []

    def after_train_iter(self, runner: Any, *args: Any, **kwargs: Any) -> None:
        if torch.cuda.is_available():
            self.marks.append(torch.cuda.Event(enable_timing=True))
            self.marks[-1].record()
            if len(self.marks) % 10 == 0:  # before each line of the log resets the peak
                self.peak_bytes = max(self.peak_bytes, torch.cuda.max_memory_allocated())
        else:
            self.marks.append(time.perf_counter())
        if len(self.marks) == 1:
            self.first_step = time.perf_counter()
        runner.train_loop.stop_training = len(self.marks) == self.steps

    def milliseconds(self) -> list[float]:
        if torch.cuda.is_available():
            torch.cuda.synchronize()
            return [start.elapsed_time(end) for start, end in pairwise(self.marks)]
        return [1000 * (end - start) for start, end in pairwise(self.marks)]

    def peak_gib(self) -> float:
        """Tensors on the GPU, or else the whole process."""
        if torch.cuda.is_available():
            return max(self.peak_bytes, torch.cuda.max_memory_allocated()) / 2**30
        import resource

        unit = 1 if sys.platform == "darwin" else 1024
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 2**30


def benchmark(
    config: Config, steps: int | None = None, image_sizes: Sequence[tuple[int, int]] = ()
) -> dict[str, Any]:
    """Time ``steps`` steps of each of ``VARIANTS``, after as many to warm up, and then inference.

    Made-up images are used if ``image_sizes`` are given, or if the config's data is not there.
    """
    on_gpu = torch.cuda.is_available()
    steps = steps or (100 if on_gpu else 10)
    results: dict[str, Any] = {
        "device": torch.cuda.get_device_name() if on_gpu else f"{torch.get_num_threads()} threads",
        "torch": str(torch.__version__),
        "steps": steps,
    }
    with tempfile.TemporaryDirectory() as folder:
        config = config.copy()
        labels = config.train_dataloader.dataset.source.get("ann_file", folder)
        if image_sizes or not (labels and Path(labels).exists()):
            sizes = results["made_up_images"] = image_sizes or [configured_size(config)]
            use_made_up_images(config, sizes, Path(folder))
        for name in VARIANTS:
            job = (config.to_dict(), name, steps, folder)
            if on_gpu:
                measured = _measure(*job)
                gc.collect()
                torch.cuda.empty_cache()
            else:  # a process of its own, as the peak memory of one cannot be reset
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                    measured = pool.submit(_measure, *job).result()
            results |= {f"{name}_{key}": value for key, value in measured.items()}
    return results


def _measure(settings: dict, name: str, steps: int, folder: str) -> dict[str, float]:
    multiprocessing.set_start_method(None, force=True)  # the runner chooses its loaders' method
    config = Config(settings, format_python_code=False)
    config.merge_from_dict(
        {
            **VARIANTS[name],
            "model.pretrained_weights": None,
            "default_hooks.checkpoint": None,
            # The run keeps its length if it can, since that decides whether it is compiled.
            "train_cfg.max_iters": max(config.train_cfg.max_iters, 2 * steps),
            **({"teacher.start": 0} if config.get("teacher") is not None else {}),
            **dict.fromkeys(("val_dataloader", "val_cfg", "val_evaluator", "load_from")),
        }
    )
    config.update(work_dir=f"{folder}/{name}", log_level="ERROR")
    if torch.cuda.is_available():
        torch.cuda.reset_peak_memory_stats()
    start, watch = time.perf_counter(), _Stopwatch(2 * steps)
    runner = RUNNERS.build(config)
    runner.register_hook(watch)
    model = runner.train().eval()
    times = watch.milliseconds()[-steps:]
    measured = {
        "ms": statistics.median(times),
        "mean_ms": statistics.mean(times),
        "peak_gib": watch.peak_gib(),
        "first_step_s": watch.first_step - start,
    }
    item = runner.train_dataloader.dataset.source[0]
    for size in INFERENCE_BATCHES:
        measured[f"infer{size}_ms"] = _time_inference(model, item, size, max(3, steps // size))
    return measured


def _time_inference(model: Any, item: dict, size: int, repeats: int) -> float:
    """From a batch of resized images on the host to detections on the host."""
    times = []
    for _ in range(3 + repeats):
        sample = item["data_samples"]
        batch = pseudo_collate(
            [{**item, "data_samples": type(sample)(metainfo=sample.metainfo)}] * size
        )
        start = time.perf_counter()
        with torch.no_grad():
            for result in model.test_step(batch):
                result.pred_instances.bboxes.cpu()
        times.append(1000 * (time.perf_counter() - start))
    return statistics.median(times[3:])


def format_results(results: dict[str, Any]) -> str:
    """A Markdown table of ``benchmark``'s results."""
    rows = {
        "Training step, median (ms)": "ms",
        "Training step, mean (ms)": "mean_ms",
        **{f"Inference, batch {n} (ms)": f"infer{n}_ms" for n in INFERENCE_BATCHES},
        "Peak training memory (GiB)": "peak_gib",
        "From config to first step (s)": "first_step_s",
    }
    lines = [f"| {results['device']} | ours | tuned stock | stock |", "|---|---|---|---|"]
    for title, key in rows.items():
        ours, *others = (results[f"{name}_{key}"] for name in VARIANTS)
        cells = [f"{x:.1f}" + (f" ({x / ours:.2f}×)" if key.endswith("ms") else "") for x in others]
        lines.append(f"| {title} | {ours:.1f} | {' | '.join(cells)} |")
    return "\n".join(lines)
