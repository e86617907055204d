"""Bringing boxes from a label file's frame into the upright image's."""

from pathlib import Path

import numpy as np

from mmillume.datasets.images import TURNS
from mmillume.datasets.labels.table import Labels
from mmillume.errors import UserError


def upright_boxes(
    labels: Labels, headers: np.ndarray, ann_file: str | Path
) -> tuple[np.ndarray, int]:
    """Return (M, 4) boxes in upright pixels, and the number of images whose boxes were turned.

    Boxes belong to the image as viewers show it, unless the stated sizes prove that they were
    drawn on the stored pixels, before the EXIF rotation.
    """
    sizes, orientations = headers[:, :2], headers[:, 2]
    if len(broken := labels.image[~np.isfinite(labels.boxes).all(1)]):
        raise UserError(
            f"{labels.origin(broken[0], ann_file)}: a box of {labels.paths[broken[0]]} "
            "has a coordinate that is not a number. Correct or remove it."
        )
    if labels.relative:
        # Fractions are written to about six places. Rounding recovers the pixels that were meant.
        return (labels.boxes * np.tile(sizes[labels.image], 2)).round(2), 0
    if len(labels.boxes) and labels.boxes.max() <= 1.01 and (labels.boxes % 1).any():
        raise UserError(f"{ann_file} gives boxes as fractions of the image. Give them in pixels.")

    stated = (labels.sizes > 0).all(1)
    differs = stated & (labels.sizes != sizes).any(1)
    sideways = (orientations >= 5) & (sizes[:, 0] != sizes[:, 1])
    stored = differs & sideways & (labels.sizes == sizes[:, ::-1]).all(1)
    # A box far outside the stored frame was drawn on the upright image after all.
    outside = (labels.boxes[:, 2:] > 1.05 * labels.sizes[labels.image]).any(1)
    stored[labels.image[outside]] = False
    if len(wrong := np.flatnonzero(differs & ~stored)):
        first = wrong[0]
        raise UserError(
            f"{labels.paths[first]} is {sizes[first, 0]}x{sizes[first, 1]}"
            f"{' after its EXIF rotation' if sideways[first] else ''}, but "
            f"{labels.origin(first, ann_file)} says {labels.sizes[first, 0]}x"
            f"{labels.sizes[first, 1]} (images that differ: {len(wrong):,}). "
            "Use the images that were labelled, or correct the sizes and boxes."
        )
    if stored.any() and not (stated & sideways & ~stored).any():
        stored = orientations != 1  # the same tool labelled the half-turned and square images

    boxes = labels.boxes.copy()
    for orientation, (transpose, flip_x, flip_y) in TURNS.items():
        rows = np.flatnonzero((stored & (orientations == orientation))[labels.image])
        turned = boxes[rows][:, [1, 0, 3, 2]] if transpose else boxes[rows]
        for axis in [0] * flip_x + [1] * flip_y:
            side = sizes[labels.image[rows], axis, None]
            turned[:, [axis, axis + 2]] = side - turned[:, [axis + 2, axis]]
        boxes[rows] = turned
    return boxes, int(stored.sum())
