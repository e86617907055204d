"""A run as the report shows it."""

from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from mmdet.registry import DATASETS
from mmengine import Config
from mmengine.dataset import pseudo_collate
from mmengine.evaluator import Evaluator
from tqdm import tqdm

from mmillume.engine.checkpoints import load_model, read_checkpoint, stored_config
from mmillume.errors import UserError
from mmillume.evaluation.runs import Run, step_of
from mmillume.inference.predictor import choose_device, dataset_configs, has_labels


class ShownRun(Run):
    """A run with a title and a colour, which can add scores that its log lacks."""

    def __init__(self, folder: Path, title: str, colour: str) -> None:
        super().__init__(folder)
        self.title, self.colour = title, colour
        if not (self.curves or self.checkpoints):
            raise UserError(f"{folder} holds no log and no checkpoint. Give a run's work folder.")

    @cached_property
    def stored(self) -> Config | None:
        """The config in its last checkpoint, if it has one."""
        if not self.checkpoints:
            return None
        checkpoint = read_checkpoint(self.checkpoints[-1])
        return (
            stored_config(checkpoint, self.checkpoints[-1]) if "cfg" in checkpoint["meta"] else None
        )

    @property
    def adaptation(self) -> list[str]:
        """The ways in which the run uses unlabelled target images."""
        config: Any = self.stored or {"model": {}}
        model, teaches = config["model"], config.get("teacher") is not None
        aligns = model.get("domain_weight") != 0
        used = {
            "image alignment": aligns and (model.get("neck") or {}).get("blocks"),
            "instance alignment": aligns and model.get("instance_alignment") is not None,
            "teacher": teaches,
            "COCO's labels": teaches
            and model.get("partner")
            and model["partner"].get("teaches", True),
        }
        return [name for name in used if used[name]]

    @property
    def uses_target_labels(self) -> bool:
        loader = (self.stored or {}).get("train_dataloader") or {}
        return bool(loader.get("dataset", {}).get("target_labels"))

    @property
    def latest_scores(self) -> dict[str, float]:
        """The scores of the latest step that has any, with that ``step``."""
        step = self.last_scored
        return {} if step is None else {"step": step, **self.scores_at(step)}

    @torch.no_grad()
    def score(self, checkpoint: Path, device: str | None) -> None:
        """Add a checkpoint's scores to the curves, if there are labels and the log has none."""
        step, config = step_of(checkpoint), self.stored
        if self.scores_at(step) or config is None:
            return
        if not has_labels(test := dataset_configs(config)[2]):
            return
        model, _ = load_model(checkpoint, device=choose_device(device))
        dataset, evaluator = DATASETS.build(test), Evaluator(config.test_evaluator)
        evaluator.dataset_meta = dataset.metainfo
        model.check_classes(dataset.metainfo["classes"])
        for index in tqdm(range(len(dataset)), f"Scoring {checkpoint}", leave=False, disable=None):
            evaluator.process(model.test_step(pseudo_collate([dataset[index]])))
        for name, value in evaluator.evaluate(len(dataset)).items():
            self.curves[name] = dict(sorted((self.curves.get(name, {}) | {step: value}).items()))
