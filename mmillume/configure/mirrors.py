"""Finding classes that are mirror images of each other, which flipping images would confuse.

A linear classifier learns the source's objects from their pixels. Two classes mirror each other if
it tells unseen objects of theirs apart, and gives the opposite answer once those are flipped.
"""

import math

import cv2
import numpy as np

from mmillume.datasets.labelled import LabelledImages
from mmillume.evaluation.observed import shuffled

_SIDE, _CELLS, _BINS = 32, 8, 8  # of a crop, its grid, and the directions of its edges
_FOLDS = 5
_REVERSED = 0.5  # a flip reverses all of the difference between exact mirror images
_FALSE_ALARM = 0.01  # the most that chance alone gives, over all pairs of classes


def mirror_classes(source: LabelledImages) -> list[tuple[str, str]]:
    """Return the pairs of classes that a horizontal flip turns into each other."""
    if len(source.classes) < 2:
        return []
    crops, labels = _sample_objects(source)
    pairs = mirror_pairs(crops, labels)
    return [(source.classes[first], source.classes[second]) for first, second in pairs]


def mirror_pairs(crops: np.ndarray, labels: np.ndarray) -> list[tuple[int, int]]:
    """The same for grey ``crops`` (K, S, S) of objects, and their ``labels`` (K,)."""
    present, counts = np.unique(labels, return_counts=True)
    present = present[counts >= 3]
    if len(present) < 2:
        return []
    used = np.isin(labels, present)
    crops, labels = crops[used], np.searchsorted(present, labels[used])
    scores = _unseen_scores(np.stack([_describe(crops), _describe(crops[..., ::-1])]), labels)
    # By how much each object, plain and flipped, is rather of its own class than of each other.
    margins = np.take_along_axis(scores, labels[None, :, None], axis=2) - scores
    members, (plain, flipped) = np.eye(len(present))[labels].T, margins > 0

    def both_ways(sums: np.ndarray) -> np.ndarray:
        return sums + sums.swapaxes(-1, -2)

    lost, gained = both_ways(members @ np.stack([plain & ~flipped, flipped & ~plain])).astype(int)
    apart, reverse = both_ways(members @ margins / members.sum(axis=1, keepdims=True))
    level = _FALSE_ALARM / math.comb(len(present), 2)
    return [
        (int(present[a]), int(present[b]))
        for a, b in np.argwhere(np.triu(-reverse > _REVERSED * abs(apart)))
        if _by_chance(int(lost[a, b]), int(gained[a, b])) < level
    ]


def _by_chance(lost: int, gained: int) -> float:
    """How often so few would gain, if a flip helped as often as it harmed."""
    return sum(math.comb(lost + gained, fewer) for fewer in range(gained + 1)) / 2 ** (
        lost + gained
    )


def _sample_objects(source: LabelledImages) -> tuple[np.ndarray, np.ndarray]:
    """Return crops and labels of some objects of each class, from few images."""
    quota = int(np.clip(3000 / len(source.classes), 30, 150))
    taken, crops, labels = np.zeros(len(source.classes), int), [], []
    for index in shuffled(len(source)):
        grey = None
        for row in range(*source.starts[index : index + 2]):
            if source.ignored[row] or taken[source.labels[row]] == quota:
                continue
            if grey is None:
                grey = cv2.cvtColor(source.read(index), cv2.COLOR_BGR2GRAY)
            left, top = np.floor(source.boxes[row, :2]).astype(int)
            right, bottom = np.ceil(source.boxes[row, 2:]).astype(int)
            crop = grey[top:bottom, left:right]
            method = cv2.INTER_AREA if min(crop.shape) > _SIDE else cv2.INTER_LINEAR
            crops.append(cv2.resize(crop, (_SIDE, _SIDE), interpolation=method))
            labels.append(source.labels[row])
            taken[labels[-1]] += 1
    return np.array(crops), np.array(labels)


def _describe(crops: np.ndarray) -> np.ndarray:
    """Return (K, D) features: the strength of edges by place and direction, and coarse shading."""
    pixels = np.array([cv2.GaussianBlur(crop.astype(np.float32), (0, 0), 1) for crop in crops])
    down, across = np.gradient(pixels, axis=(1, 2))
    angle, strength = np.arctan2(down, across), np.hypot(down, across)
    turns = np.arange(_BINS) * np.pi / _BINS
    edges = np.stack([_pool(strength * np.cos(angle - turn) ** 8) for turn in turns], axis=-1)
    parts = [np.sqrt(edges), _pool(pixels - pixels.mean(axis=(1, 2), keepdims=True))]
    parts = [part.reshape(len(crops), -1) for part in parts]
    edges, shading = (part / (np.linalg.norm(part, axis=1, keepdims=True) + 1e-6) for part in parts)
    return np.hstack([edges, 0.3 * shading])


def _pool(maps: np.ndarray) -> np.ndarray:
    step = _SIDE // _CELLS
    return maps.reshape(-1, _CELLS, step, _CELLS, step).mean(axis=(2, 4))


def _unseen_scores(features: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Score (2, K, D) plain and flipped objects for each class, by linear discriminant analysis.

    Each object is scored by a classifier that has learnt from other objects, unflipped.
    """
    members = np.eye(labels.max() + 1)[labels]
    # In runs, so that objects of one image mostly share a fold.
    folds = ((members.cumsum(axis=0) - 1) * _FOLDS // members.sum(axis=0))[members > 0]
    scores = np.zeros((2, *members.shape))
    for fold in np.unique(folds):
        seen, known = features[0, folds != fold], members[folds != fold]
        means = known.T @ seen / known.sum(axis=0)[:, None]
        spread = np.cov(seen - known @ means, rowvar=False)
        spread += np.eye(len(spread)) * (3 * spread.trace() / len(spread) + 1e-6)
        weights = np.linalg.solve(spread, means.T)
        scores[:, folds == fold] = (
            features[:, folds == fold] @ weights - (means.T * weights).sum(0) / 2
        )
    return scores
