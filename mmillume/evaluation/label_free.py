"""A score of detectors that needs no target label, and goes with their true AP50 on the target."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mmillume.evaluation.ap import average_precision
from mmillume.evaluation.matching import Detections, Truth

_FOUND = 0.5  # a detection with this score counts as an object


class Evidence(NamedTuple):
    """What one model's score is made from."""

    source_ap50: float
    labels: np.ndarray  # of all its detections on the target
    scores: np.ndarray

    @classmethod
    def gather(
        cls,
        on_target: Sequence[Detections],
        on_source: Sequence[Detections],
        source_truth: Sequence[Truth],
        num_classes: int,
    ) -> "Evidence":
        return cls(
            float(np.nanmean(average_precision(on_source, source_truth, num_classes)[0])),
            np.concatenate([found.labels for found in on_target]),
            np.concatenate([found.scores for found in on_target]),
        )


def label_free_scores(models: Sequence[Evidence], expected: np.ndarray) -> list[float]:
    """Confidence on the target times AP50 on the source, from 0 to 100. Detecting nothing scores 0.

    ``expected`` (C,) is how many objects of each class the target images would hold at the source's
    rates. If no model finds as many, the target is taken to be that much sparser.

    A class's confidence is the mean score of its expected number of best detections, so a model
    gains nothing by finding only the easy objects or classes. AP50 says what confidence is worth.
    """
    most = max(1, *((model.scores >= _FOUND).sum() for model in models))
    quotas = np.ceil(expected * min(1, most / expected.sum())).astype(int)

    def confidence(model: Evidence, label: np.integer) -> float:
        return np.sort(model.scores[model.labels == label])[-quotas[label] :].sum() / quotas[label]

    return [
        model.source_ap50 * float(np.mean([confidence(model, c) for c in np.flatnonzero(quotas)]))
        for model in models
    ]
