"""Average precision on arrays, by the rules of Pascal VOC or of COCO."""

from collections.abc import Sequence

import numpy as np

from mmillume.errors import UserError
from mmillume.evaluation.matching import HIT, IGNORED, Detections, Matches, Truth, match

PROTOCOLS = {
    "area": "AP50 by area under the precision envelope (VOC 2010), IoU above 0.5",
    "11-point": "11-point AP50 (VOC 2007), IoU above 0.5",
    "coco": "COCO AP, 101 points, IoU from 0.5 (AP50) or 0.5 to 0.95 (AP)",
}
_RECALLS = {"11-point": np.linspace(0, 1, 11), "coco": np.linspace(0, 1, 101)}


def describe_protocol(protocol: str) -> str:
    """Return the protocol's rules in a line."""
    if protocol not in PROTOCOLS:
        raise UserError(f"No AP protocol {protocol!r}. Choose from: {', '.join(PROTOCOLS)}.")
    return PROTOCOLS[protocol]


def average_precision(
    detections: Sequence[Detections],
    truths: Sequence[Truth],
    num_classes: int,
    protocol: str = "area",
) -> np.ndarray:
    """Return AP in percent, as (IoU thresholds, classes); NaN for a class that has no object.

    ``detections`` and ``truths`` hold one entry an image. Row 0 is AP50. Only ``"coco"`` has more
    rows, ten in all.
    """
    describe_protocol(protocol)
    return integrate(match(detections, truths, num_classes, protocol == "coco"), protocol)


def integrate(classes: Sequence[Matches], protocol: str = "area") -> np.ndarray:
    """``average_precision`` of detections that have been matched."""
    rows = [[_ap(row, own.objects.sum(), protocol) for row in own.outcomes] for own in classes]
    return 100 * np.array(rows).T


def _ap(outcome: np.ndarray, num_objects: int, protocol: str) -> float:
    """Return AP, from 0 to 1, given the outcome of each detection from the highest score down."""
    if not num_objects:
        return np.nan
    places = np.flatnonzero(outcome[outcome != IGNORED] == HIT) + 1
    hits = np.arange(1, len(places) + 1)
    envelope = np.maximum.accumulate((hits / places)[::-1])[::-1]
    if protocol == "area":
        return float(envelope.sum() / num_objects)
    reached = np.searchsorted(hits / num_objects, _RECALLS[protocol])
    return float(np.append(envelope, 0)[reached].mean())
