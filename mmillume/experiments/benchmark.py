"""Timing a config against its fair baseline, and against MMDetection's own way of running it."""

import multiprocessing
import os
import tempfile
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import fields
from pathlib import Path
from typing import Any

import torch
from mmengine import Config

from mmillume.errors import UserError
from mmillume.experiments.benchmark_images import configured_size, has_data, use_made_up_images
from mmillume.experiments.study_plan import STOCK_HEADS
from mmillume.experiments.timing import INFERENCE_BATCHES, measure
from mmillume.models.speed import Speed
from mmillume.ops.heap import keep_freed_memory
from mmillume.recipe.baseline import fair_baseline

COLUMNS = {"ours": "ours", "baseline": "baseline", "stock_tuned": "tuned stock", "stock": "stock"}
_ROWS = {
    "Training step with the loader, median (ms)": "ms",
    "Training step with the loader, mean (ms)": "mean_ms",
    "Training step alone (ms)": "alone_ms",
    "… before the teacher starts (ms)": "burn_in_ms",
    "The whole schedule (min)": "schedule_min",
    **{f"Inference, batch {n} (ms)": f"infer{n}_ms" for n in INFERENCE_BATCHES},
    "Peak training memory (GiB)": "peak_gib",
    "Peak reserved memory (GiB)": "reserved_gib",
    "From config to first step (s)": "first_step_s",
}


def variant(config: Config, name: str) -> Config | None:
    """The config of one of the ``COLUMNS``, or None where that would repeat another."""
    if name == "baseline":
        adapts = config.get("teacher") is not None or config.model.get("domain_weight", 1)
        return fair_baseline(config) if adapts else None
    config, batched = config.copy(), config.model.type == "UDADetector"
    if name == "stock_tuned" and not batched:
        return None
    if name != "ours" and batched:
        config.merge_from_dict(STOCK_HEADS)
    if name == "stock":
        config.model.speed = {part.name: False for part in fields(Speed) if part.type is bool}
        config.train_dataloader.pin_memory = False
        for domain in ("source", "target"):
            if dataset := config.train_dataloader.dataset.get(domain):
                dataset.cache = False
    return config


def benchmark(
    config: Config,
    steps: int | None = None,
    image_sizes: Sequence[tuple[int, int]] = (),
    against: Sequence[str] = ("baseline", "stock_tuned", "stock"),
) -> dict[str, Any]:
    """``timing.measure`` for ``config`` and the other ``COLUMNS`` named in ``against``.

    Made-up images are used if ``image_sizes`` are given, or if the config's data is not there.
    """
    if config.model.type == "UDAClassifier":
        raise UserError("benchmark times detectors, but this config's model is a classifier.")
    on_gpu = torch.cuda.is_available()
    steps = steps or (100 if on_gpu else 10)
    results: dict[str, Any] = {
        "device": torch.cuda.get_device_name() if on_gpu else f"{torch.get_num_threads()} threads",
        "torch": str(torch.__version__),
        "steps": steps,
    }
    with tempfile.TemporaryDirectory() as folder:
        config = config.copy()
        if image_sizes or not has_data(config):
            sizes = results["made_up_images"] = image_sizes or [configured_size(config)]
            use_made_up_images(config, sizes, Path(folder))
        for name in COLUMNS:
            if name in ("ours", *against) and (chosen := variant(config, name)):
                # A process of its own, so that none inherits another's memory or kernels.
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                    job = pool.submit(_measure, chosen.to_dict(), name, steps, folder)
                    results |= {f"{name}_{key}": value for key, value in job.result().items()}
    if "baseline_ms" in results:
        results["adapting_cost"] = results["ours_schedule_min"] / results["baseline_schedule_min"]
    return results


def _measure(settings: dict, name: str, steps: int, folder: str) -> dict[str, Any]:
    os.environ["MMILLUME_CACHE_DIR"] = f"{folder}/{name}-cache"  # the user's stays as it is
    if name != "stock":
        keep_freed_memory()
    config = Config(settings, format_python_code=False)
    return measure(config, steps, f"{folder}/{name}", fast=name in ("ours", "baseline"))


def format_results(results: dict[str, Any]) -> str:
    """A Markdown table of ``benchmark``'s results."""
    names = [name for name in COLUMNS if f"{name}_ms" in results]
    lines: list[list] = [[results["device"], *map(COLUMNS.get, names)], ["---"] * (len(names) + 1)]
    for title, key in _ROWS.items():
        if (ours := results.get(f"ours_{key}")) is None:
            continue
        if key == "burn_in_ms" and ours == results["ours_alone_ms"]:
            continue
        lines.append([title])
        for name in names:
            value = results[f"{name}_{key}"]
            compared = name.startswith("stock") and key.endswith(("ms", "min"))
            lines[-1].append(f"{value:.1f}" + (f" ({value / ours:.2f}×)" if compared else ""))
    text = "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
    text += f"\n\n{results['ours_fast_path']}"
    if (parts := results["ours_parts"]) > 1:
        text += f"\nEach batch was trained in {parts} parts."
    if cost := results.get("adapting_cost"):
        text += f"\nAdapting takes {cost:.2f} times as long as the baseline."
    return text
