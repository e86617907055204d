"""Training variants on a folder of pairs with several seeds, and scoring their last steps."""

import gc
import json
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from mmdet.registry import RUNNERS
from mmengine import Config

from mmillume.configure.new_config import new_config
from mmillume.configure.options import Options
from mmillume.errors import UserError
from mmillume.experiments.few_labels import hand_over
from mmillume.experiments.study_plan import ADAPTED, UNTRAINED, VARIANTS, Variant
from mmillume.experiments.untrained import score_partner
from mmillume.experiments.workers import worker_pool
from mmillume.outputs import lock_folder
from mmillume.paths import atomic_write, run_checkpoints
from mmillume.recipe.baseline import fair_baseline, shared_steps

_ORACLE_FILE = "target_oracle.json"
# The first steps of ILLUME++, which the variants with the same labels go on from.
_BURN_INS = {
    "burn-in": Variant(),
    "burn-in-random-labels": Variant(labels="random"),
    "burn-in-selected-labels": Variant(labels="selected"),
}


class Job(NamedTuple):
    """One run of the study."""

    data: Path  # the pair's folder
    out: Path  # the folder for the pair's runs
    model: str
    name: str
    seed: int
    options: dict[str, Any]

    @property
    def folder(self) -> Path:
        return self.out / self.name / f"seed{self.seed}"

    @property
    def score_file(self) -> Path:
        return self.folder / "score.json"

    @property
    def variant(self) -> Variant:
        return (VARIANTS | _BURN_INS)[self.name]

    @property
    def labels_file(self) -> Path:
        """The few target labels that it trains on, if its variant has any."""
        return self.out / f"{self.variant.labels}-labels-seed{self.seed}.json"

    def config(self) -> Config:
        """What a user of the pair would get from ``new_config``, with the variant's changes."""
        data, variant = self.data, self.variant
        path = self.out / f"{variant.recipe}_{self.model}.py"
        if not path.exists():
            source, val = data / "source.json", data / "test.json"
            options = Options(source, data / "target", data / "source", val, data / "test")
            options.base = path.stem
            new_config(path, options)
        config = Config.fromfile(path)
        own = {"randomness.seed": self.seed, "val_evaluator.keep": str(self.folder / "val.npz")}
        config.merge_from_dict(Config(self.options).to_dict() | variant.options | own)
        paired = config.train_dataloader.dataset
        labelled_target = {**paired.source, **paired.target, "type": "LabelledImages"}
        if variant.oracle:
            paired.source = labelled_target | {"ann_file": str(data / _ORACLE_FILE)}
        if variant.labels:
            few = {"ann_file": str(self.labels_file), "partial": True}
            paired.target_labels = labelled_target | few
        config.update(work_dir=str(self.folder), resume="latest", log_level="WARNING")
        return config if variant.adapts else fair_baseline(config)

    def burn_in(self) -> "Job | None":
        """The job whose last checkpoint this one starts from, if any."""
        name = next(name for name, own in _BURN_INS.items() if own.labels == self.variant.labels)
        first = self._replace(name=name)
        return first if self.variant.after_burn_in and shared_steps(first.config()) else None

    def selector(self) -> "Job | None":
        """The job whose model selects the images that this one has labels for, if any."""
        return self._replace(name=ADAPTED) if self.variant.labels == "selected" else None


def plan(
    data: Path,
    out: Path,
    model: str,
    pairs: Sequence[str] | None,
    variants: Sequence[str],
    seeds: Sequence[int],
    options: dict[str, Any],
) -> list[Job]:
    """The jobs, pair by pair. Each has the folder ``out/PAIR/VARIANT/seedN``."""
    pairs = pairs or sorted(path.parent.name for path in data.glob("*/source.json"))
    for pair in pairs or ["PAIR"]:
        if not (data / pair / "source.json").is_file():
            raise UserError(f"There is no {data / pair}/source.json; see docs/results.md.")
    return [
        Job(data.resolve() / pair, out / pair, model, name, seed, options)
        for pair in pairs
        for name in variants
        for seed in (seeds[:1] if name == UNTRAINED else seeds)
    ]


def run_all(jobs: Sequence[Job], workers: int = 1) -> None:
    """Do the jobs that have no score yet, ``workers`` at a time. A broken-off one is resumed."""
    waiting = [job for job in jobs if not job.score_file.exists()]
    if selectors := {first.folder: first for job in waiting if (first := job.selector())}:
        run_all(list(selectors.values()), workers)
        waiting = [job for job in waiting if job.folder not in selectors]
    waiting = [job for job in waiting if job.config().model.get("partner") or job.name != UNTRAINED]
    burn_ins = {first.folder: first for job in waiting if (first := job.burn_in())}
    with worker_pool(workers) as pool:
        list(pool.map(work, [job for job in burn_ins.values() if not job.score_file.exists()]))
        for job, score in zip(waiting, pool.map(work, waiting)):
            print(f"{job.folder}: AP50 {score['AP50']:.1f} in {score['seconds']:.0f} s", flush=True)


def work(job: Job) -> dict[str, float]:
    """Do ``job``, and write its scores. ``seconds`` includes a burn-in that it shares."""
    # On a CPU, the time of one core, which other work on the machine does not stretch.
    clock = time.perf_counter if torch.cuda.is_available() else time.process_time
    if job.variant.labels and not job.labels_file.exists():
        run = selector.folder if (selector := job.selector()) else None
        hand_over(job.data / _ORACLE_FILE, job.labels_file, job.seed, run)
    config, start = job.config(), clock()
    if job.name in _BURN_INS:
        config.train_cfg.stop_at = shared_steps(config)
    if first := job.burn_in():
        start -= json.loads(first.score_file.read_bytes())["seconds"]
        if not run_checkpoints(job.folder):
            config.resume = str(run_checkpoints(first.folder)[-1])
    if job.name == UNTRAINED:
        with lock_folder(job.folder):
            metrics = score_partner(config)
    else:
        runner = RUNNERS.build(config)
        runner.train()
        metrics = runner.metrics
        del runner
    score = {**metrics, "seconds": clock() - start}
    with atomic_write(job.score_file) as file:
        file.write_text(json.dumps(score))
    gc.collect()
    torch.cuda.empty_cache()
    return score
