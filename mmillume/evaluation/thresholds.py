"""A score threshold for each class, chosen without target labels."""

import numpy as np

from mmillume.evaluation.observed import Observed


def choose_thresholds(seen: Observed) -> np.ndarray:
    """(C,) thresholds with the highest F1 on the source."""
    return seen.source.best_thresholds
