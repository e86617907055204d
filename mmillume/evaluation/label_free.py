"""A score of detections on unlabelled images, which goes with their true AP50."""

from collections.abc import Sequence

import numpy as np

from mmillume.evaluation.ap import Detections, Truth, average_precision


def label_free_score(
    plain: Sequence[Detections], altered: Sequence[Detections], objects_an_image: np.ndarray
) -> float:
    """Confidence times agreement, from 0 to 100. Detecting nothing scores 0.

    ``plain`` and ``altered`` are one model's detections on two views of the same images, in the
    same coordinates. ``objects_an_image`` (C,) is how many of each class the source has.

    Each class is judged on as many of its best detections as the source's rate predicts, so a model
    gains nothing by finding only the easy objects or the easy classes. Confidence is their mean
    score. Agreement is each view's AP50 with the other's best detections as the truth.
    """
    quotas = np.ceil(objects_an_image * len(plain)).astype(int)
    (confidence, first), (_, second) = (_best(view, quotas) for view in (plain, altered))
    agreement = [
        np.nan_to_num(average_precision(view, truth, len(quotas))[0])
        for view, truth in ((altered, first), (plain, second))
    ]
    known = quotas > 0
    return float(confidence[known].mean() * np.mean(agreement, axis=0)[known].mean())


def _best(view: Sequence[Detections], quotas: np.ndarray) -> tuple[np.ndarray, list[Truth]]:
    """Each class's mean score (C,) over its quota, and the detections within the quotas."""
    labels = np.concatenate([found.labels for found in view])
    scores = np.concatenate([found.scores for found in view])
    chosen, confidence = np.zeros(len(labels), bool), np.zeros(len(quotas))
    for label, quota in enumerate(quotas):
        members = np.flatnonzero(labels == label)
        best = members[np.argsort(-scores[members], kind="stable")[:quota]]
        chosen[best], confidence[label] = True, scores[best].sum() / max(quota, 1)
    masks = np.split(chosen, np.cumsum([np.size(found.labels) for found in view])[:-1])
    return confidence, [
        Truth(np.asarray(found.boxes)[mask], np.asarray(found.labels)[mask])
        for found, mask in zip(view, masks)
    ]
