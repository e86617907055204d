"""A detector's output on images that need no target label: the source's, and unlabelled ones."""

from collections.abc import Callable, Sequence
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from tqdm import tqdm

from mmillume.evaluation.matching import Detections, Truth
from mmillume.evaluation.scores import Scored

if TYPE_CHECKING:
    from mmillume.datasets.base import ImageFiles
    from mmillume.datasets.labelled import LabelledImages
    from mmillume.inference.frames import FrameDetector

Detect = Callable[[np.ndarray], Detections]  # from a BGR image, with no threshold
TARGET_IMAGES = 200


class Observed(NamedTuple):
    """Every detector is shown the same images, so that two can be compared image by image."""

    source: Scored
    target: Sequence[Detections]
    rates: np.ndarray  # (C,) each class's objects an image, in the whole source


def observe(
    detector: "FrameDetector",
    source: "LabelledImages",
    target: "ImageFiles",
    max_images: int = TARGET_IMAGES,
) -> Observed:
    """Run ``detector`` on up to ``max_images`` target images, and half as many source images."""
    return Observed(
        score_on_source(detector, source, -(-max_images // 2)),
        detect_in(detector, target, shuffled(len(target))[:max_images]),
        np.bincount(source.labels[~source.ignored], minlength=len(source.classes)) / len(source),
    )


def score_on_source(
    detector: "FrameDetector", source: "LabelledImages", max_images: int = TARGET_IMAGES // 2
) -> Scored:
    """Run ``detector`` on up to ``max_images`` source images that have objects."""
    with_objects = (i for i in shuffled(len(source)) if not np.all(truth_of(source, i).ignored))
    known = list(islice(with_objects, max_images))
    found = detect_in(lambda image: detector(image, source.prepare), source, known)
    return Scored(found, [truth_of(source, index) for index in known], len(source.classes))


def detect_in(detect: Detect, images: "ImageFiles", indices: Sequence[int]) -> list[Detections]:
    """Detections in some of a dataset's images, with a bar where the output is a terminal."""
    bar = tqdm(indices, "Detecting", unit="image", leave=False, disable=None)
    return [detect(images.read(index)) for index in bar]


def truth_of(images: "LabelledImages", index: int) -> Truth:
    """An image's labels in its original pixels, with the ignored ones marked."""
    slots = slice(images.starts[index], images.starts[index + 1])
    return Truth(images.boxes[slots], images.labels[slots], images.ignored[slots])


def shuffled(count: int, seed: int = 0) -> list[int]:
    return np.random.default_rng(seed).permutation(count).tolist()
