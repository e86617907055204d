"""Ranking checkpoints from the source's labels and unlabelled target images alone."""

from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import numpy as np
from tqdm import tqdm

from mmillume.analysis.domains import Domain, open_domains, to_input
from mmillume.engine.checkpoints import run_checkpoints
from mmillume.errors import UserError
from mmillume.evaluation import Detections
from mmillume.evaluation.label_free import Evidence, label_free_scores
from mmillume.inference.predictor import Predictor, dataset_configs


def rank(run_dirs: Sequence[Path], max_images: int = 200, device: str | None = None) -> list[dict]:
    """Every checkpoint of the runs with its score, best first.

    All are scored on the same source and target images: those of the first run.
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
    with_objects = (i for i in source.shuffled(seed=0) if np.size(source.objects(i).labels))
    known, unknown = list(islice(with_objects, max_images)), target.shuffled(seed=0)[:max_images]
    truth = [source.truth(index) for index in known]

    models, resized = [], {}
    for path in tqdm(paths.values(), unit="checkpoint", leave=False, disable=None):
        predictor = Predictor(path, device=device)
        _check_comparable(predictor, first)
        if (size := repr(predictor.prepare)) not in resized:
            resized = {size: (_load(predictor, target, unknown), _load(predictor, source, known))}
        on_target, on_source = (
            [_detect(predictor, *image) for image in images] for images in resized[size]
        )
        models.append(Evidence.gather(on_target, on_source, truth, len(rates)))
    scores = label_free_scores(models, rates * len(unknown))
    ranked: list[dict] = [
        {"checkpoint": str(path), "score": score} for path, score in zip(paths.values(), scores)
    ]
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


def _load(
    predictor: Predictor, domain: Domain, indices: Sequence[int]
) -> list[tuple[np.ndarray, np.ndarray]]:
    return [domain.load(index, predictor.prepare) for index in indices]


def _detect(predictor: Predictor, image: np.ndarray, factors: np.ndarray) -> Detections:
    """Detections in the original pixels of an ``image`` that was resized by ``factors`` (4,)."""
    found = predictor.model.infer(*to_input(predictor.model, image))
    boxes, labels, scores = (field[found.labels >= 0].cpu().numpy() for field in found)
    return Detections(boxes / factors, labels, scores)
