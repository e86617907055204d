"""Detections drawn on images."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from mmillume.datasets.drawing import draw_boxes, grid
from mmillume.evaluation.ap import Detections
from mmillume.inference.arguments import THRESHOLD


def draw_detections(
    image: np.ndarray,
    found: Detections,
    classes: Sequence[str],
    threshold: ArrayLike = THRESHOLD,
    long_side: int | None = None,
) -> Image.Image:
    """Draw boxes, in pixels of a BGR ``image`` (H, W, 3), that score ``threshold`` or more.

    ``threshold`` is one number, or one for each class. The picture is resized to ``long_side``
    first. A box whose score is NaN is a label: it is always drawn, with its name alone.
    """
    boxes, labels, scores = (np.asarray(field) for field in found)
    shown = ~(scores < np.broadcast_to(threshold, len(classes))[labels.astype(int)])
    return draw_boxes(image, boxes[shown], labels[shown], classes, scores[shown], long_side)


def side_by_side(
    images: Sequence[np.ndarray],
    columns: Mapping[str, Sequence[Detections]],
    classes: Sequence[str],
    threshold: ArrayLike = THRESHOLD,
    long_side: int = 400,
    captions: Sequence[str] = (),
) -> Image.Image:
    """One row for each BGR image, and one column for each ``{title: detections by image}``."""
    rows = [
        [draw_detections(image, found, classes, threshold, long_side) for found in row]
        for image, row in zip(images, zip(*columns.values(), strict=True), strict=True)
    ]
    return grid(rows, list(columns), captions)
