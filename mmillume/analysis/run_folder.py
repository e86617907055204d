"""What a run's folder holds: logged scalars, checkpoints and scores."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from mmdet.registry import DATASETS
from mmengine import Config
from mmengine.dataset import pseudo_collate
from mmengine.evaluator import Evaluator
from tqdm import tqdm

from mmillume.engine.checkpoints import load_model, read_checkpoint, run_checkpoints
from mmillume.errors import UserError
from mmillume.evaluation.runs import LOGS, SCORE, read_records
from mmillume.inference.predictor import choose_device, dataset_configs, has_labels

Curve = dict[int, float]  # by step, in order


@dataclass
class Run:
    """What a run's folder holds. ``config`` is None until it has a checkpoint."""

    name: str
    colour: str
    curves: dict[str, Curve]
    checkpoints: list[Path]
    config: Config | None

    @classmethod
    def read(cls, folder: Path, name: str, colour: str) -> "Run":
        curves, checkpoints = read_curves(folder), run_checkpoints(folder)
        if not (curves or checkpoints):
            raise UserError(f"{folder} holds no log and no checkpoint. Give a run's work folder.")
        stored = read_checkpoint(checkpoints[-1])["meta"].get("cfg") if checkpoints else None
        config = Config.fromstring(stored, ".py") if stored else None
        return cls(name, colour, curves, checkpoints, config)

    @property
    def adaptation(self) -> list[str]:
        """The ways in which the run uses target images."""
        config: Any = self.config or {"model": {}}
        model = config["model"]
        used = {
            "image alignment": bool(model.get("neck", {}).get("blocks")),
            "instance alignment": model.get("instance_alignment") is not None,
            "teacher": config.get("teacher") is not None,
        }
        return [name for name in used if used[name]]

    @property
    def steps(self) -> int:
        return max([*self.curves.get("loss", ()), *map(step_of, self.checkpoints)], default=0)

    @property
    def scores(self) -> dict[str, float]:
        """The scores of the latest step that has any, with that ``step``."""
        curves = {name: curve for name, curve in self.curves.items() if SCORE.fullmatch(name)}
        step = max(map(max, curves.values()), default=None)
        found = {name: curve[step] for name, curve in curves.items() if step in curve}
        return {} if step is None else {"step": step, **found}

    @torch.no_grad()
    def score(self, checkpoint: Path, device: str | None) -> None:
        """Add a checkpoint's scores to the curves, if there are labels and the log has none."""
        step, config = step_of(checkpoint), self.config
        logged = any(step in curve for name, curve in self.curves.items() if SCORE.fullmatch(name))
        if logged or config is None or not has_labels(test := dataset_configs(config)[2]):
            return
        model, _ = load_model(checkpoint, device=choose_device(device))
        dataset, evaluator = DATASETS.build(test), Evaluator(config.test_evaluator)
        evaluator.dataset_meta = dataset.metainfo
        model.check_classes(dataset.metainfo["classes"])
        for index in tqdm(range(len(dataset)), f"Scoring {checkpoint}", leave=False, disable=None):
            evaluator.process(model.test_step(pseudo_collate([dataset[index]])))
        for name, value in evaluator.evaluate(len(dataset)).items():
            self.curves[name] = dict(sorted((self.curves.get(name, {}) | {step: value}).items()))


def step_of(checkpoint: Path) -> int:
    return int(checkpoint.stem.removeprefix("iter_"))


def read_curves(folder: Path) -> dict[str, Curve]:
    """Every scalar that a run has logged. A resume replaces all from its first step on."""
    curves: dict[str, Curve] = defaultdict(dict)
    for path in sorted(folder.glob(LOGS)):
        lines = read_records(path)
        if start := next((line["step"] for line in lines if "loss" in line), None):
            for name, curve in curves.items():
                curves[name] = {step: value for step, value in curve.items() if step < start}
        for line in lines:
            for name in [name for name in line if name != "step"]:
                curves[name][line["step"]] = line[name]
    return {name: dict(sorted(curve.items())) for name, curve in curves.items() if curve}
