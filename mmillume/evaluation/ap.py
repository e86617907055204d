"""Average precision on arrays, by the rules of Pascal VOC or of COCO.

Boxes are half-open ``(x1, y1, x2, y2)``, so no pixel is added to a width. All images are matched at
once: no loop here runs over images or over detections.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from mmillume.errors import UserError

PROTOCOLS = {
    "area": "AP50 by area under the precision envelope (VOC 2010), IoU above 0.5",
    "11-point": "11-point AP50 (VOC 2007), IoU above 0.5",
    "coco": "COCO AP, 101 points, IoU from 0.5 (AP50) or 0.5 to 0.95 (AP)",
}
_RECALLS = {"11-point": np.linspace(0, 1, 11), "coco": np.linspace(0, 1, 101)}
_COCO_THRESHOLDS = np.linspace(0.5, 0.95, 10)
_COCO_MAX_DETECTIONS = 100  # for each image and class
_MISS, _HIT, _IGNORED = 0, 1, 2


class Detections(NamedTuple):
    """One image's detections: ``boxes`` (N, 4), ``labels`` (N,) and ``scores`` (N,)."""

    boxes: ArrayLike
    labels: ArrayLike
    scores: ArrayLike


class Truth(NamedTuple):
    """One image's objects: ``boxes`` (M, 4), ``labels`` (M,) and, optionally, ``ignored`` (M,).

    An ignored object need not be found, and a detection of it is neither right nor wrong.
    """

    boxes: ArrayLike
    labels: ArrayLike
    ignored: ArrayLike | None = None


class _Pairs(NamedTuple):
    """Detections and objects of one image and class that overlap by 0.5 or more."""

    detection: np.ndarray
    truth: np.ndarray
    overlap: np.ndarray

    def take(self, index: np.ndarray) -> "_Pairs":
        return _Pairs(*(column[index] for column in self))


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
    rows, ten in all, and only it treats ignored objects as crowds, which excuse any detection that
    lies mostly inside them. Equal scores rank in the order given.
    """
    describe_protocol(protocol)
    if len(detections) != len(truths):
        raise ValueError(f"Got detections for {len(detections)} images, truth for {len(truths)}.")
    coco = protocol == "coco"
    boxes, labels, images = _flatten(detections, num_classes)
    true_boxes, true_labels, true_images = _flatten(truths, num_classes)
    scores = _join([found.scores for found in detections], np.float64)
    ignored = _join(
        [np.zeros(np.size(t.labels)) if t.ignored is None else t.ignored for t in truths], np.bool_
    )

    result = np.full((len(_COCO_THRESHOLDS) if coco else 1, num_classes), np.nan)
    by_class = np.split(
        np.argsort(labels, kind="stable"), np.bincount(labels, minlength=num_classes).cumsum()[:-1]
    )
    for label, found in enumerate(by_class):
        true = np.flatnonzero(true_labels == label)
        skip = ignored[true]
        if skip.all():
            continue
        pairs = _overlaps(
            boxes[found], images[found], true_boxes[true], true_images[true], skip & coco
        )
        ranking = np.argsort(-scores[found], kind="stable")
        if coco:
            outcomes = _match_coco(pairs, skip, images[found], ranking)
        else:
            outcomes = _match_voc(pairs, skip, ranking)
        for row, outcome in enumerate(outcomes):
            result[row, label] = 100 * _integrate(outcome[ranking], (~skip).sum(), protocol)
    return result


def _join(parts: Sequence[ArrayLike], dtype: type) -> np.ndarray:
    return np.concatenate([np.empty(0), *parts], axis=None, dtype=dtype, casting="unsafe")


def _flatten(
    entries: Sequence[Detections] | Sequence[Truth], num_classes: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the boxes of all images, their labels, and the image that each belongs to."""
    labels = _join([entry.labels for entry in entries], np.int64)
    if len(labels) and not 0 <= labels.min() <= labels.max() < num_classes:
        raise UserError(
            f"Labels run from {labels.min()} to {labels.max()}, but there are {num_classes} "
            "classes. Give the model and the dataset the same `classes`."
        )
    counts = np.array([np.size(entry.labels) for entry in entries], np.int64)
    boxes = _join([entry.boxes for entry in entries], np.float64).reshape(len(labels), 4)
    return (
        boxes,
        labels.astype(np.min_scalar_type(num_classes)),
        np.arange(len(counts)).repeat(counts),
    )


def _overlaps(
    boxes: np.ndarray,
    images: np.ndarray,
    true_boxes: np.ndarray,
    true_images: np.ndarray,
    crowd: np.ndarray,
) -> _Pairs:
    """Compare each detection with its image's first object, then with its second, and so on.

    Both lists are in image order. Memory stays linear in the detections, however dense the scenes.
    """
    x1, y1, x2, y2 = np.ascontiguousarray(boxes.T)
    tx1, ty1, tx2, ty2 = np.ascontiguousarray(true_boxes.T)
    area, true_area = (x2 - x1) * (y2 - y1), (tx2 - tx1) * (ty2 - ty1)
    first = np.searchsorted(true_images, images)
    count = np.searchsorted(true_images, images, side="right") - first
    active = np.arange(len(boxes))
    parts = [(active[:0], active[:0], np.empty(0))]
    for slot in range(count.max(initial=0)):
        active = active[count[active] > slot]
        d, t = active, first[active] + slot
        width = np.minimum(x2[d], tx2[t]) - np.maximum(x1[d], tx1[t])
        meet = np.flatnonzero(width > 0)
        d, t = d[meet], t[meet]
        shared = width[meet] * (np.minimum(y2[d], ty2[t]) - np.maximum(y1[d], ty1[t]))
        meet = np.flatnonzero(shared > 0)
        d, t, shared = d[meet], t[meet], shared[meet]
        overlap = shared / np.where(crowd[t], area[d], area[d] + true_area[t] - shared)
        close = overlap >= 0.5
        parts.append((d[close], t[close], overlap[close]))
    return _Pairs(*(np.concatenate(column) for column in zip(*parts)))


def _firsts(values: np.ndarray) -> np.ndarray:
    """Return where each distinct value first occurs."""
    return np.unique(values, return_index=True)[1]


def _match_voc(pairs: _Pairs, ignored: np.ndarray, ranking: np.ndarray) -> np.ndarray:
    """Each detection takes the object it overlaps most; a repeat is a miss. Returns (1, N)."""
    place = np.empty_like(ranking)
    place[ranking] = np.arange(len(ranking))
    pairs = pairs.take(pairs.overlap > 0.5)
    pairs = pairs.take(np.lexsort((pairs.truth, -pairs.overlap, place[pairs.detection])))
    best = pairs.take(_firsts(place[pairs.detection]))
    outcome = np.full(len(ranking), _MISS, np.int8)
    outcome[best.detection[_firsts(best.truth)]] = _HIT
    outcome[best.detection[ignored[best.truth]]] = _IGNORED
    return outcome[None]


def _match_coco(
    pairs: _Pairs, crowd: np.ndarray, images: np.ndarray, ranking: np.ndarray
) -> np.ndarray:
    """Each detection takes the best object still free, or else a crowd. Returns (10, N)."""
    by_image = ranking[np.argsort(images[ranking], kind="stable")]
    turn = np.empty_like(ranking)  # a detection's place within its own image
    turn[by_image] = np.arange(len(images)) - np.searchsorted(images, images)
    pairs = pairs.take(turn[pairs.detection] < _COCO_MAX_DETECTIONS)
    turns = turn[pairs.detection]
    order = np.lexsort((-pairs.truth, -pairs.overlap, crowd[pairs.truth], turns))

    outcomes = np.full((len(_COCO_THRESHOLDS), len(ranking)), _MISS, np.int8)
    outcomes[:, turn >= _COCO_MAX_DETECTIONS] = _IGNORED
    free = np.ones((len(_COCO_THRESHOLDS), len(crowd)), bool)
    for index in np.split(order, _firsts(turns[order])[1:]):
        offers = pairs.take(index)
        for row, threshold in enumerate(_COCO_THRESHOLDS):
            valid = offers.take((offers.overlap >= threshold) & free[row, offers.truth])
            best = valid.take(_firsts(valid.detection))
            free[row, best.truth] = crowd[best.truth]
            outcomes[row, best.detection] = np.where(crowd[best.truth], _IGNORED, _HIT)
    return outcomes


def _integrate(outcome: np.ndarray, num_objects: int, protocol: str) -> float:
    """Return AP, from 0 to 1, given the outcome of each detection from the highest score down."""
    places = np.flatnonzero(outcome[outcome != _IGNORED] == _HIT) + 1
    hits = np.arange(1, len(places) + 1)
    envelope = np.maximum.accumulate((hits / places)[::-1])[::-1]
    if protocol == "area":
        return float(envelope.sum() / num_objects)
    reached = np.searchsorted(hits / num_objects, _RECALLS[protocol])
    return float(np.append(envelope, 0)[reached].mean())
