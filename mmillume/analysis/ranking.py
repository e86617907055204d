"""Ranking checkpoints from the source's labels and unlabelled target images alone."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from tqdm import tqdm

from mmillume.analysis.domains import open_domains
from mmillume.engine.checkpoints import read_checkpoint, stored_config
from mmillume.errors import UserError
from mmillume.evaluation.label_free import label_free_scores
from mmillume.evaluation.observed import TARGET_IMAGES, Observed, observe
from mmillume.inference.predictor import Predictor, dataset_configs
from mmillume.paths import run_checkpoints


def rank(
    run_dirs: Sequence[Path], max_images: int = TARGET_IMAGES, device: str | None = None
) -> list[dict]:
    """Every checkpoint of the runs with its score, best first."""
    if max_images < 1:
        raise UserError(f"Ranking needs at least one image, not {max_images}.")
    paths: dict[Path, Path] = {}
    for folder in run_dirs:
        if not (saved := run_checkpoints(folder)):
            raise UserError(f"{folder} holds no iter_N.pth. Give the work folders of runs.")
        paths |= {path.resolve(): path for path in saved}
    if not paths:
        return []
    scores = label_free_scores(observe_all(list(paths.values()), max_images, device))
    return in_order(dict(zip(paths.values(), scores)))


def files_read(run_dirs: Sequence[Path]) -> Iterator[str | Path]:
    """The runs' checkpoints, and the label files that their configs name."""
    for saved in filter(None, map(run_checkpoints, run_dirs)):
        yield from saved
        config = stored_config(read_checkpoint(saved[-1]), saved[-1])
        paired = (config.get("train_dataloader") or {}).get("dataset", {})
        for dataset in (*dataset_configs(config), paired.get("target_labels") or {}):
            yield from _listed(dataset.get("ann_file"))


def _listed(paths: str | Sequence[str] | None) -> Sequence[str]:
    return [paths] if isinstance(paths, str) else paths or []


def in_order(scores: dict[Path, float]) -> list[dict]:
    """The entries of a ranking."""
    best_first = sorted(scores.items(), key=lambda entry: -entry[1])
    return [{"checkpoint": str(path), "score": score} for path, score in best_first]


def observe_all(
    paths: Sequence[Path], max_images: int = TARGET_IMAGES, device: str | None = None
) -> list[Observed]:
    """What each checkpoint finds in the same source and target images: those of the first."""
    first = Predictor(paths[0], device=device, fast=True)
    source, target = (domain.dataset for domain in open_domains(first, labels=False))
    seen = []
    for path in tqdm(paths, unit="checkpoint", leave=False, disable=None):
        predictor = first if path == paths[0] else Predictor(path, device=device, fast=True)
        _check_comparable(predictor, first)
        seen.append(observe(predictor.sharing_features(), source, target, max_images))
    return seen


def _check_comparable(predictor: Predictor, first: Predictor) -> None:
    def task(model: Predictor) -> tuple:
        paths = _listed(dataset_configs(model.config)[1].get("img_dir"))
        return model.classes, {Path(path).resolve() for path in paths}

    (classes, images), (first_classes, first_images) = task(predictor), task(first)
    if classes != first_classes or (images and images != first_images):
        raise UserError(
            f"{predictor.path} has other classes or another target than {first.path}. "
            "Rank only runs of one task together."
        )
