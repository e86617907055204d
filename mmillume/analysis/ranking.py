"""Ranking checkpoints without target labels."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from mmdet.registry import DATASETS

from mmillume.analysis.predictor import Predictor
from mmillume.engine.checkpoints import run_checkpoints


def rank(run_dirs: Sequence[Path], max_images: int = 200) -> list[dict]:
    """Every checkpoint of the runs with its score, best first."""
    ranked = []
    for path in (path for folder in run_dirs for path in run_checkpoints(folder)):
        predictor = Predictor(path)
        target = DATASETS.build(predictor.config.train_dataloader.dataset.target)
        found = [predictor(target.read(i)) for i in range(min(max_images, len(target)))]
        score = np.mean([np.max(image.scores, initial=0) for image in found])
        ranked.append({"checkpoint": str(path), "score": float(score)})
    return sorted(ranked, key=lambda entry: -entry["score"])
