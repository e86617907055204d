"""Training every variant on every pair with several seeds, and tabulating the last step's AP50."""

import copy
import gc
import json
import multiprocessing
import statistics
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import torch
from mmdet.registry import RUNNERS
from mmengine import Config
from mmengine.hooks import Hook

from mmillume.errors import UserError
from mmillume.experiments.study_plan import OUTPUT_BLOCKS, PAIRS, SETTINGS, Variant
from mmillume.experiments.table import mean_and_spread
from mmillume.paths import atomic_write, find_config

_PIPELINE = [  # the pairs' images are small already
    {"type": "LoadImageFromFile", "color_type": "unchanged"},
    {"type": "PrepareImage", "short_side": 384, "long_side": 384, "enlarge": False},
    {"type": "PackDetInputs"},
]
_GAP = ("fair-source-only", "illume-plus", "oracle")


class Run(NamedTuple):
    """One training run of the study."""

    data: Path  # the pair's folder
    model: str
    variant: Variant
    seed: int
    folder: Path
    options: dict[str, Any]

    @property
    def score_file(self) -> Path:
        return self.folder / "score.json"

    def config(self) -> Config:
        pair, data = PAIRS[self.data.name], self.data
        categories = json.loads((data / "source.json").read_bytes())["categories"]
        classes = tuple(category["name"] for category in categories)

        def labelled(labels: str, images: str) -> dict:
            paths = {"ann_file": str(data / labels), "img_dir": str(data / images)}
            return {**paths, "classes": classes, "pipeline": _PIPELINE}

        source = (
            ("target_oracle.json", "target") if self.variant.oracle else ("source.json", "source")
        )
        config = Config.fromfile(
            find_config(f"{self.variant.recipe}_{self.model}"), format_python_code=False
        )
        for options in (
            {
                "model.classes": classes,
                "model.rpn_head.anchor_generator.scales": [side / 16 for side in pair.anchors],
                "train_dataloader.dataset.source": labelled(*source),
                "train_dataloader.dataset.target.img_dir": str(data / "target"),
                "train_dataloader.dataset.target.pipeline": _PIPELINE,
                "val_dataloader.dataset": labelled("test.json", "test"),
                "test_dataloader.dataset": labelled("test.json", "test"),
                "train_cfg.max_iters": pair.steps[self.model],
                "randomness.seed": self.seed,
            },
            SETTINGS[self.model],
            self.options,
            self.variant.options,
        ):
            config.merge_from_dict(copy.deepcopy(options))  # a merge uses up `_delete_`
        if self.variant.third_block:
            config.model.neck.blocks.append(OUTPUT_BLOCKS[self.model])
        config.update(work_dir=str(self.folder), resume="latest")
        return config


def plan(
    data: Path,
    out: Path,
    model: str,
    pairs: Sequence[str],
    variants: Mapping[str, Variant],
    seeds: Sequence[int],
    options: dict[str, Any],
) -> list[Run]:
    """The runs, in order of the variants. Each has the folder ``out/PAIR/VARIANT/seedN``."""
    for pair in pairs:
        if not (data / pair / "source.json").is_file():
            raise UserError(f"There is no {data / pair}/source.json; see docs/results.md.")
    return [
        Run(data.resolve() / pair, model, variant, seed, out / pair / name / f"seed{seed}", options)
        for name, variant in variants.items()
        for pair in pairs
        if pair in (variant.pairs or pairs) and variant.model in (None, model)
        for seed in seeds
    ]


def run_all(runs: Sequence[Run], jobs: int = 1) -> None:
    """Do the runs that have no score yet, ``jobs`` at a time. A broken-off run is resumed."""
    waiting = [run for run in runs if not run.score_file.exists()]
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn")) as pool:
        for run, score in zip(waiting, pool.map(train, waiting)):
            print(f"{run.folder}: AP50 {score['AP50']:.1f} in {score['seconds']:.0f} s", flush=True)


class _LastScore(Hook):
    def after_val_epoch(self, runner: Any, metrics: dict | None = None) -> None:
        self.metrics = metrics or {}


def train(run: Run) -> dict[str, float]:
    """Train, and write the last step's scores."""
    multiprocessing.set_start_method(None, force=True)  # the runner chooses its loaders' method
    start, last = time.perf_counter(), _LastScore()
    config = run.config()
    config.log_level = "WARNING"
    runner = RUNNERS.build(config)
    runner.register_hook(last)
    runner.train()
    score = {**last.metrics, "seconds": time.perf_counter() - start}
    with atomic_write(run.score_file) as file:
        file.write_text(json.dumps(score))
    del runner
    gc.collect()
    torch.cuda.empty_cache()
    return score


def tabulate(runs: Sequence[Run]) -> str:
    """A Markdown table of mean ± standard deviation (seeds) for the runs that are done."""
    scores: dict[str, dict[str, list[float]]] = {}
    pairs = list(dict.fromkeys(run.data.name for run in runs))
    for run in runs:
        row = scores.setdefault(run.folder.parent.name, {pair: [] for pair in pairs})
        if run.score_file.exists():
            row[run.data.name].append(json.loads(run.score_file.read_bytes())["AP50"])

    def cell(values: list[float]) -> str:
        return f"{mean_and_spread(values)} ({len(values)})" if values else ""

    def gap_closed(pair: str) -> str:
        if not all(scores.get(name, {}).get(pair) for name in _GAP):
            return ""
        baseline, adapted, oracle = (statistics.mean(scores[name][pair]) for name in _GAP)
        return (
            f"{(adapted - baseline) / (oracle - baseline):.0%}" if oracle > baseline else "no gap"
        )

    rows = [["AP50", *pairs], ["---"] * (len(pairs) + 1)]
    rows += [[name, *map(cell, row.values())] for name, row in scores.items()]
    rows += [["gap closed by illume-plus", *map(gap_closed, pairs)]]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)
