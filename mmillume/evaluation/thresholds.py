"""A score threshold for each class, chosen without target labels."""

import numpy as np

from mmillume.evaluation.scores import Scored

_CANDIDATES = np.arange(5, 96) / 100
_AS_GOOD = 1.0  # points of F1


def choose_thresholds(source: Scored) -> np.ndarray:
    """(C,) the middle of the thresholds that are about the best on the source, by F1.

    The very best lies just under some true detection's score, which leaves the target no room.
    """
    f1 = np.nan_to_num([source.at(threshold)["F1"] for threshold in _CANDIDATES])
    good = f1 >= f1.max(axis=0) - _AS_GOOD
    return (_CANDIDATES @ good / good.sum(axis=0)).round(2)
