"""Ranking checkpoints from the source's labels and unlabelled target images alone."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
import torch
from tqdm import tqdm

from mmillume.analysis.domains import open_domains, to_input
from mmillume.analysis.predictor import Predictor, dataset_configs
from mmillume.engine.checkpoints import run_checkpoints
from mmillume.errors import UserError
from mmillume.evaluation import Detections
from mmillume.evaluation.label_free import label_free_score

_SHRINK = 0.75  # the second view is mirrored, and this much smaller


def rank(run_dirs: Sequence[Path], max_images: int = 200, device: str | None = None) -> list[dict]:
    """Every checkpoint of the runs with its score, best first.

    All are scored on the same target images, and with the class rates of the same source: those
    of the first run.
    """
    if max_images < 1:
        raise UserError(f"Ranking needs at least one image, not {max_images}.")
    paths: dict[Path, Path] = {}
    for folder in run_dirs:
        if not (saved := run_checkpoints(folder)):
            raise UserError(f"{folder} holds no iter_N.pth. Give the work folders of runs.")
        paths |= {path.resolve(): path for path in saved}
    if not paths:
        return []

    first = Predictor(next(iter(paths.values())), device=device)
    source, target = open_domains(first, labels=False)
    labels = source.dataset.labels[~source.dataset.ignored]
    rates = np.bincount(labels, minlength=len(first.classes)) / len(source.dataset)
    chosen = target.shuffled(seed=0)[:max_images]

    ranked, resized = [], {}
    for path in tqdm(paths.values(), unit="checkpoint", leave=False, disable=None):
        predictor = Predictor(path, device=device)
        _check_comparable(predictor, first)
        if (size := repr(predictor.prepare)) not in resized:
            resized = {size: [predictor.prepare.resize(target.dataset.read(i)) for i in chosen]}
        plain = [_detect(predictor, image) for image in resized[size]]
        altered = [_detect_altered(predictor, image) for image in resized[size]]
        ranked.append({"checkpoint": str(path), "score": label_free_score(plain, altered, rates)})
    return sorted(ranked, key=lambda entry: -entry["score"])


def _check_comparable(predictor: Predictor, first: Predictor) -> None:
    def task(model: Predictor) -> tuple:
        folder = dataset_configs(model.config)[1].get("img_dir")
        return model.classes, folder and Path(folder).resolve()

    (classes, folder), (first_classes, first_folder) = task(predictor), task(first)
    if classes != first_classes or (folder and folder != first_folder):
        raise UserError(
            f"{predictor.path} has other classes or another target than {first.path}. "
            "Rank only runs of one task together."
        )


@torch.no_grad()
def _detect(predictor: Predictor, image: np.ndarray) -> Detections:
    """Detections in the pixels of an ``image`` that is not resized again."""
    found = predictor.model.infer(*to_input(predictor.model, image))
    return Detections(*(field[found.labels >= 0].cpu().numpy() for field in found))


def _detect_altered(predictor: Predictor, image: np.ndarray) -> Detections:
    height, width = image.shape[:2]
    small = cv2.resize(image, (max(1, int(width * _SHRINK)), max(1, int(height * _SHRINK))))
    found = _detect(predictor, cv2.flip(small, 1))
    factors = np.tile([width / small.shape[1], height / len(small)], 2)
    x1, y1, x2, y2 = (np.asarray(found.boxes) * factors).T
    return found._replace(boxes=np.stack([width - x2, y1, width - x1, y2], axis=1))
