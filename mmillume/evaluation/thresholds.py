"""A score threshold for each class, chosen without target labels."""

from typing import TYPE_CHECKING

import numpy as np

from mmillume.evaluation.observed import Detect, Observed, observe

if TYPE_CHECKING:
    from mmillume.datasets.base import ImageFiles
    from mmillume.datasets.labelled import LabelledImages


def find_thresholds(detect: Detect, source: "LabelledImages", target: "ImageFiles") -> list[float]:
    """Run a detector on a sample of both domains, and choose each class's threshold."""
    return choose_thresholds(observe(detect, source, target)).tolist()


def choose_thresholds(seen: Observed) -> np.ndarray:
    """(C,) thresholds with the highest F1 on the source."""
    return seen.source.best_thresholds
