"""Which classes a detector takes for which."""

import numpy as np
from numpy.typing import ArrayLike

from mmillume.evaluation.matching import Flat, overlaps
from mmillume.evaluation.scores import Scored


def confusion_matrix(scored: Scored, thresholds: ArrayLike) -> np.ndarray:
    """Counts (C + 1, C + 1) of each true class (row) by the class found. The last is "none".

    The surest detection takes an object first, whatever its class. One of an ignored object is
    not counted.
    """
    none = scored.num_classes
    found, true = Flat.of(scored.detections), Flat.of(scored.truths)
    found = found.take(found.values >= np.broadcast_to(thresholds, none)[found.labels])
    ignored = true.values > 0
    pairs = overlaps(found, true, ignored)
    order = np.lexsort((-pairs.overlap, ignored[pairs.truth], -found.values[pairs.detection]))
    taken_for, placed = np.full(len(ignored), none), np.zeros(len(found.labels), bool)
    for detection, truth in zip(*(column[order].tolist() for column in pairs[:2])):
        if not placed[detection] and (ignored[truth] or taken_for[truth] == none):
            taken_for[truth], placed[detection] = found.labels[detection], True
    counts = np.zeros((none + 1, none + 1), int)
    np.add.at(counts, (true.labels[~ignored], taken_for[~ignored]), 1)
    counts[none, :none] = np.bincount(found.labels[~placed], minlength=none)
    return counts
