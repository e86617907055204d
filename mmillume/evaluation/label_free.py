"""A score of detectors that needs no target label, and goes with their true AP50 on the target."""

from collections.abc import Sequence

import numpy as np

from mmillume.evaluation.matching import Flat
from mmillume.evaluation.observed import Observed

_FOUND = 0.5  # a detection with this score counts as an object


def label_free_scores(models: Sequence[Observed]) -> list[float]:
    """Confidence on the target times AP50 on the source, from 0 to 100. Detecting nothing scores 0.

    A class is expected as often as in the source. If no model finds as many objects, the target is
    taken to be that much sparser.

    A class's confidence is the mean score of its expected number of best detections, so a model
    gains nothing by finding only the easy objects or classes. AP50 says what confidence is worth.
    """
    on_target = [Flat.of(model.target) for model in models]
    expected = models[0].rates * len(models[0].target)
    most = max(1, *((found.values >= _FOUND).sum() for found in on_target))
    quotas = np.ceil(expected * min(1, most / expected.sum())).astype(int)

    def confidence(found: Flat, label: np.integer) -> float:
        return np.sort(found.values[found.labels == label])[-quotas[label] :].sum() / quotas[label]

    return [
        float(np.nanmean(model.source.ap50))
        * float(np.mean([confidence(found, label) for label in np.flatnonzero(quotas)]))
        for model, found in zip(models, on_target)
    ]
