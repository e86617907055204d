"""Choosing the target images that are most worth labelling: ``mmillume select``."""

import os
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import cv2
import numpy as np
from mmdet.registry import DATASETS

from mmillume.analysis.domains import open_domains
from mmillume.datasets.base import ImageFiles
from mmillume.datasets.labels.write import FORMATS, DatasetWriter
from mmillume.datasets.overlap import same_pictures
from mmillume.errors import UserError
from mmillume.evaluation import Detections
from mmillume.evaluation.matching import Flat
from mmillume.evaluation.observed import detect_in, shuffled
from mmillume.inference.arguments import THRESHOLD
from mmillume.inference.predictor import Predictor, dataset_configs, has_labels
from mmillume.outputs import check_folder

_SAME_SCENE = 0.95  # the correlation of two thumbnails
_MAX_IMAGES = 2000


def select(
    run: str | Path,
    out: str | Path,
    count: int = 20,
    format: str = "coco",
    max_images: int = _MAX_IMAGES,
    device: str | None = None,
) -> Path:
    """Write ``count`` of the run's target images to ``out``, with its boxes. Returns the labels.

    ``run`` is a run's folder, a checkpoint, or a folder that ``adapt`` filled.
    """
    out, run = Path(out).expanduser(), Path(run).expanduser()
    check_folder(out)
    if taken := [out / name for name in FORMATS[format] if (out / name).exists()]:
        raise UserError(f"{taken[0]} exists, and may hold your corrections. Choose another --out.")
    model = Predictor(run / "adapted" if (run / "adapted").is_dir() else run, None, device, True)
    chosen = most_doubted(model, count, max_images)
    writer = DatasetWriter(out, format, model.classes)
    for path, found in chosen.items():
        boxes, labels, scores = map(np.asarray, found)
        sure = scores >= THRESHOLD
        writer.add(os.path.basename(path), path, boxes[sure], labels[sure], scores[sure])
    return writer.close()


def most_doubted(
    model: Predictor, count: int, max_images: int = _MAX_IMAGES
) -> dict[str, Detections]:
    """The paths of the ``count`` target images to label, with the model's detections in them."""
    target = open_domains(model, labels=False)[1].dataset
    pool = _candidates(model, target)[: max(count, max_images)]
    if len(pool) < count:
        raise UserError(
            f"--count is {count:,}, but only {len(pool):,} target images have no labels."
        )
    found = detect_in(model.sharing_features(), target, pool)
    ranked = np.argsort(-doubt(found, len(model.classes)), kind="stable")
    places = islice(_varied(target, pool, ranked), count)
    return {target.path(pool[place]): found[place] for place in places}


def doubt(found: Sequence[Detections], num_classes: int) -> np.ndarray:
    """How much (N,) the model doubts its detections in each image. Every class counts alike."""
    flat = Flat.of(found)
    unsure = flat.values * (1 - flat.values)
    totals = np.bincount(flat.labels, unsure, num_classes).clip(1)
    return np.bincount(flat.images, unsure / totals[flat.labels], len(found))


def _candidates(model: Predictor, target: ImageFiles) -> list[int]:
    """The target's images in random order, less those that are labelled already."""
    test = dataset_configs(model.config)[2]
    given = model.config.train_dataloader.dataset.get("target_labels")
    labelled = filter(None, [given, has_labels(test) and test])
    known = {path for own in labelled for path in same_pictures(DATASETS.build(own), target)}
    return [index for index in shuffled(len(target)) if target.path(index) not in known]


def _varied(target: ImageFiles, pool: Sequence[int], ranked: np.ndarray) -> Iterator[int]:
    """``ranked`` places in ``pool``. Those that show an earlier one's scene again come last."""
    shown: list[np.ndarray] = []
    repeats = []
    for place in ranked.tolist():
        grey = cv2.cvtColor(target.read(pool[place]), cv2.COLOR_BGR2GRAY)
        thumbnail = cv2.resize(grey, (32, 32), interpolation=cv2.INTER_AREA)
        alike = (cv2.matchTemplate(thumbnail, old, cv2.TM_CCOEFF_NORMED).item() for old in shown)
        if max(alike, default=0) > _SAME_SCENE:
            repeats.append(place)
        else:
            shown.append(thumbnail)
            yield place
    yield from repeats
