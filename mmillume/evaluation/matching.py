"""Which detections are right, by the rules of Pascal VOC or of COCO.

Boxes are half-open ``(x1, y1, x2, y2)``, so no pixel is added to a width. All images are matched at
once: no loop here runs over images or over detections.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from mmillume.errors import UserError

MISS, HIT, IGNORED = 0, 1, 2
ANY_CLASS = -1  # the label of an ignore region that excuses detections of every class
COCO_THRESHOLDS = np.linspace(0.5, 0.95, 10)
_COCO_MAX_DETECTIONS = 100  # for each image and class


class Detections(NamedTuple):
    """One image's detections: ``boxes`` (N, 4), ``labels`` (N,) and ``scores`` (N,)."""

    boxes: ArrayLike
    labels: ArrayLike
    scores: ArrayLike


class Truth(NamedTuple):
    """One image's objects: ``boxes`` (M, 4), ``labels`` (M,) and, optionally, ``ignored`` (M,).

    An ignored object need not be found, and a detection of it is neither right nor wrong. With the
    label ``ANY_CLASS``, the same goes for any detection that lies mostly inside it.
    """

    boxes: ArrayLike
    labels: ArrayLike
    ignored: ArrayLike | None = None


class Matches(NamedTuple):
    """One class's detections in all images, from the highest score down, and its objects."""

    scores: np.ndarray  # (N,)
    images: np.ndarray  # (N,) the image of each detection
    outcomes: np.ndarray  # (IoU thresholds, N) MISS, HIT or IGNORED; row 0 is for 0.5
    objects: np.ndarray  # (images,) how many each holds, without the ignored ones


class Pairs(NamedTuple):
    """Detections and objects of one image that overlap by 0.5 or more."""

    detection: np.ndarray
    truth: np.ndarray
    overlap: np.ndarray

    def take(self, index: np.ndarray) -> "Pairs":
        return Pairs(*(column[index] for column in self))


class Flat(NamedTuple):
    """The boxes of all images, in image order."""

    boxes: np.ndarray
    labels: np.ndarray
    images: np.ndarray
    values: np.ndarray  # a detection's score, or whether an object is ignored

    @classmethod
    def of(cls, entries: Sequence[Detections] | Sequence[Truth]) -> "Flat":
        counts = np.array([np.size(entry.labels) for entry in entries], np.int64)
        values = [np.zeros(n) if e[2] is None else e[2] for e, n in zip(entries, counts)]
        return cls(
            _join([entry.boxes for entry in entries], np.float64).reshape(counts.sum(), 4),
            _join([entry.labels for entry in entries], np.int64),
            np.arange(len(counts)).repeat(counts),
            _join(values, np.float64),
        )

    def take(self, index: np.ndarray) -> "Flat":
        return Flat(*(column[index] for column in self))

    def split(self, num_images: int) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """The boxes, labels and values of each image."""
        ends = np.searchsorted(self.images, np.arange(1, num_images))
        return list(zip(*(np.split(x, ends) for x in (self.boxes, self.labels, self.values))))


def match(
    detections: Sequence[Detections], truths: Sequence[Truth], num_classes: int, coco: bool = False
) -> list[Matches]:
    """Match each class's detections to its objects. Both lists hold one entry an image.

    COCO's rules have ten IoU thresholds, and treat ignored objects as crowds, which excuse any
    detection that lies mostly inside them. Equal scores rank in the order given.
    """
    if len(detections) != len(truths):
        raise ValueError(f"Got detections for {len(detections)} images, truth for {len(truths)}.")
    all_found, all_true = Flat.of(detections), Flat.of(truths)
    regions = (all_true.labels == ANY_CLASS) & (all_true.values > 0)
    for labels in all_found.labels, all_true.labels[~regions]:
        if len(labels) and not 0 <= labels.min() <= labels.max() < num_classes:
            raise UserError(
                f"Labels run from {labels.min()} to {labels.max()}, but there are {num_classes} "
                "classes. Give the model and the dataset the same `classes`."
            )
    excused = np.zeros(len(all_found.labels), bool)
    excused[overlaps(all_found, all_true.take(regions), np.ones(regions.sum(), bool))[0]] = True
    by_class = np.split(
        np.argsort(all_found.labels.astype(np.min_scalar_type(num_classes)), kind="stable"),
        np.bincount(all_found.labels, minlength=num_classes).cumsum()[:-1],
    )
    result = []
    for label, index in enumerate(by_class):
        found, true = all_found.take(index), all_true.take(all_true.labels == label)
        skip, ranking = true.values > 0, np.argsort(-found.values, kind="stable")
        pairs = overlaps(found, true, skip & coco)
        if coco:
            outcomes = _match_coco(pairs, skip, found.images, ranking)
        else:
            outcomes = _match_voc(pairs, skip, ranking)
        outcomes[(outcomes == MISS) & excused[index]] = IGNORED
        objects = np.bincount(true.images[~skip], minlength=len(truths))
        result.append(
            Matches(found.values[ranking], found.images[ranking], outcomes[:, ranking], objects)
        )
    return result


def overlaps(found: Flat, true: Flat, crowd: np.ndarray) -> Pairs:
    """Compare each detection with its image's first object, then with its second, and so on.

    The overlap with a ``crowd`` (M,) is the share of the detection that lies inside it. Memory
    stays linear in the detections, however dense the scenes.
    """
    x1, y1, x2, y2 = np.ascontiguousarray(found.boxes.T)
    tx1, ty1, tx2, ty2 = np.ascontiguousarray(true.boxes.T)
    area, true_area = (x2 - x1) * (y2 - y1), (tx2 - tx1) * (ty2 - ty1)
    first = np.searchsorted(true.images, found.images)
    count = np.searchsorted(true.images, found.images, side="right") - first
    active = np.arange(len(area))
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
    return Pairs(*(np.concatenate(column) for column in zip(*parts)))


def _join(parts: Sequence[ArrayLike], dtype: type) -> np.ndarray:
    return np.concatenate([np.empty(0), *parts], axis=None, dtype=dtype, casting="unsafe")


def firsts(values: np.ndarray) -> np.ndarray:
    """Return where each distinct value first occurs."""
    return np.unique(values, return_index=True)[1]


def _match_voc(pairs: Pairs, ignored: np.ndarray, ranking: np.ndarray) -> np.ndarray:
    """Each detection takes the object it overlaps most; a repeat is a miss. Returns (1, N)."""
    place = np.empty_like(ranking)
    place[ranking] = np.arange(len(ranking))
    pairs = pairs.take(pairs.overlap > 0.5)
    pairs = pairs.take(np.lexsort((pairs.truth, -pairs.overlap, place[pairs.detection])))
    best = pairs.take(firsts(place[pairs.detection]))
    outcome = np.full(len(ranking), MISS, np.int8)
    outcome[best.detection[firsts(best.truth)]] = HIT
    outcome[best.detection[ignored[best.truth]]] = IGNORED
    return outcome[None]


def _match_coco(
    pairs: Pairs, crowd: np.ndarray, images: np.ndarray, ranking: np.ndarray
) -> np.ndarray:
    """Each detection takes the best object still free, or else a crowd. Returns (10, N)."""
    by_image = ranking[np.argsort(images[ranking], kind="stable")]
    turn = np.empty_like(ranking)  # a detection's place within its own image
    turn[by_image] = np.arange(len(images)) - np.searchsorted(images, images)
    pairs = pairs.take(turn[pairs.detection] < _COCO_MAX_DETECTIONS)
    turns = turn[pairs.detection]
    order = np.lexsort((-pairs.truth, -pairs.overlap, crowd[pairs.truth], turns))

    outcomes = np.full((len(COCO_THRESHOLDS), len(ranking)), MISS, np.int8)
    outcomes[:, turn >= _COCO_MAX_DETECTIONS] = IGNORED
    free = np.ones((len(COCO_THRESHOLDS), len(crowd)), bool)
    for index in np.split(order, firsts(turns[order])[1:]):
        offers = pairs.take(index)
        for row, threshold in enumerate(COCO_THRESHOLDS):
            valid = offers.take((offers.overlap >= threshold) & free[row, offers.truth])
            best = valid.take(firsts(valid.detection))
            free[row, best.truth] = crowd[best.truth]
            outcomes[row, best.detection] = np.where(crowd[best.truth], IGNORED, HIT)
    return outcomes
