"""Detecting in a frame that is larger than the model's input, one window at a time.

Windows overlap, so a small object is whole in at least one. An object that every window cuts gets
one more window, centred on it. Only one that is larger than a window is joined from its pieces.
Sizes are ``width, height``; boxes and windows are ``x1, y1, x2, y2`` in pixels of the frame.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from mmillume.evaluation.ap import Detections

OVERLAP = 0.25  # the least that neighbouring windows share, as a part of their short side
_WORTH_A_WINDOW = 0.2  # the score from which a cut object gets a window of its own
_SAME_CLASS, _ANY_CLASS = 0.5, 0.7  # the IoU from which two windows saw the same object

# Given a window's rows and columns, the boxes (in its own pixels), labels and scores in it.
Detect = Callable[[slice, slice], Sequence[ArrayLike]]


class Sightings(NamedTuple):
    """Detections, each with the window (N, 4) that it was made in."""

    boxes: np.ndarray
    labels: np.ndarray
    scores: np.ndarray
    windows: np.ndarray

    def take(self, which: ArrayLike) -> "Sightings":
        return Sightings(*(field[np.asarray(which)] for field in self))

    @staticmethod
    def join(parts: Sequence["Sightings"]) -> "Sightings":
        return Sightings(*map(np.concatenate, zip(*parts)))


def detect_in_tiles(detect: Detect, size: Sequence[int], window: Sequence[int]) -> Detections:
    """All the detections in a frame of ``size``, best first, from windows of the size given."""
    windows = tile_grid(size, window)
    seen = look(detect, windows)
    if len(windows) > 1:
        cut = _cut_objects(seen, windows, size)
        more = _windows_around(cut.boxes[cut.scores >= _WORTH_A_WINDOW], windows[0, 2:], size)
        if len(more):
            seen, windows = Sightings.join([seen, look(detect, more)]), np.vstack([windows, more])
            cut = _cut_objects(seen, windows, size)
        whole = seen.take(clear_of_seams(seen.boxes, seen.windows, size))
        seen = _without_repeats(Sightings.join([whole, cut]))
    return Detections(*seen[:3])


def tile_grid(size: Sequence[int], window: Sequence[int]) -> np.ndarray:
    """Evenly spaced windows (N, 4) that cover the frame, row by row."""
    sides = np.minimum(size, window)
    shared = OVERLAP * sides.min()
    xs, ys = (
        np.linspace(0, length - side, 1 + math.ceil((length - side) / (side - shared))).round()
        for length, side in zip(size, sides)
    )
    corners = np.stack(np.meshgrid(xs, ys), axis=-1).reshape(-1, 2).astype(int)
    return np.hstack([corners, corners + sides])


def look(detect: Detect, windows: np.ndarray) -> Sightings:
    """What ``detect`` finds in each of one or more ``windows``."""
    parts = []
    for window in windows:
        x1, y1, x2, y2 = window.tolist()
        boxes, labels, scores = map(np.asarray, detect(slice(y1, y2), slice(x1, x2)))
        boxes = boxes.reshape(-1, 4) + np.array([x1, y1, x1, y1], np.float32)
        parts.append(Sightings(boxes, labels.astype(int), scores, np.tile(window, (len(boxes), 1))))
    return Sightings.join(parts)


def clear_of_seams(boxes: np.ndarray, windows: np.ndarray, size: Sequence[int]) -> np.ndarray:
    """Whether each box lies in its window, away from the sides that are not the frame's own.

    The margin is there because the box of a cut object seldom ends exactly on the cut.
    """
    margin = 2 + 0.1 * np.tile(boxes[..., 2:] - boxes[..., :2], 2)
    room = (boxes - windows) * [1, 1, -1, -1]
    return ((room >= margin) | (windows == [0, 0, *size])).all(axis=-1)


def _cut_objects(seen: Sightings, windows: np.ndarray, size: Sequence[int]) -> Sightings:
    """The objects that no window saw whole, best first, each as the union of its pieces."""
    pieces = seen.take(~clear_of_seams(seen.boxes, seen.windows, size))
    pieces = pieces.take(np.argsort(-pieces.scores, kind="stable"))
    better, worse, overlap = _rivals(pieces)
    alike = (overlap > _SAME_CLASS) & (pieces.labels[better] == pieces.labels[worse])
    # An object has at most one piece in each window, so neighbours do not chain up.
    objects = [{window.tobytes(): index} for index, window in enumerate(pieces.windows)]
    for first, second in zip(better[alike], worse[alike]):
        if objects[first].keys().isdisjoint(objects[second]):
            joined = objects[first] | objects[second]
            for index in joined.values():
                objects[index] = joined
    best = np.array([min(members.values()) for members in objects], int)
    for field in (pieces.boxes, pieces.windows):
        np.minimum.at(field[:, :2], best, field[:, :2].copy())
        np.maximum.at(field[:, 2:], best, field[:, 2:].copy())
    cut = pieces.take(np.unique(best))
    # A window that had all of an object in view has the last word on it, even if it saw nothing.
    box, window = _touching(cut.boxes, windows)
    in_view = box[clear_of_seams(cut.boxes[box], windows[window], size)]
    return cut.take(~np.isin(np.arange(len(cut.boxes)), in_view))


def _windows_around(boxes: np.ndarray, sides: np.ndarray, size: Sequence[int]) -> np.ndarray:
    """Windows (M, 4) of these ``sides`` that have all of each box in view, if it fits in one."""
    corners = ((boxes[:, :2] + boxes[:, 2:] - sides) / 2).round().astype(int)
    corners = corners.clip(0, np.subtract(size, sides))
    windows = np.hstack([corners, corners + sides])
    waiting, chosen = clear_of_seams(boxes, windows, size), []
    for index, window in enumerate(windows):
        if waiting[index]:
            chosen.append(index)
            waiting &= ~clear_of_seams(boxes, window, size)
    return windows[chosen]


def _without_repeats(seen: Sightings) -> Sightings:
    """NMS between windows. Within one, the model has done its own."""
    seen = seen.take(np.argsort(-seen.scores, kind="stable"))
    better, worse, overlap = _rivals(seen)
    repeats = overlap > np.where(seen.labels[better] == seen.labels[worse], _SAME_CLASS, _ANY_CLASS)
    kept = np.ones(len(seen.scores), bool)
    for first, second in zip(better[repeats], worse[repeats]):
        kept[second] &= not kept[first]
    return seen.take(kept)


def _rivals(seen: Sightings) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Pairs of boxes from different windows that touch, and their IoU in the part both saw.

    The first of a pair is the earlier box, and pairs come in the order of their second.
    """
    second, first = _touching(seen.boxes, seen.boxes)
    wanted = (first < second) & (seen.windows[first] != seen.windows[second]).any(axis=1)
    order = np.lexsort((first[wanted], second[wanted]))
    first, second = first[wanted][order], second[wanted][order]
    view = _common(seen.windows[first], seen.windows[second])
    one, other = _common(seen.boxes[first], view), _common(seen.boxes[second], view)
    shared = _area(_common(one, other))
    return first, second, shared / np.maximum(_area(one) + _area(other) - shared, 1e-6)


def _touching(boxes: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The indices (2, K) of each box and other box that touch, without trying every pair."""
    import shapely  # here, since most frames are one window

    return shapely.STRtree(shapely.box(*others.T)).query(shapely.box(*boxes.T))


def _common(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.hstack([np.maximum(first, second)[:, :2], np.minimum(first, second)[:, 2:]])


def _area(boxes: np.ndarray) -> np.ndarray:
    return (boxes[:, 2:] - boxes[:, :2]).clip(0).prod(axis=1)
