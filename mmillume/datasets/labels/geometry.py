"""Bringing boxes from a label file's frame into the upright image's, and judging their fit."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np

from mmillume.datasets.images import TURNS, read_headers
from mmillume.datasets.labels.table import Labels, many
from mmillume.errors import UserError

Box = tuple[float, ...]  # x1, y1, x2, y2


def turn_box(box: Box, radians: float) -> Box:
    """Return the upright box around one that is turned about its centre."""
    if not radians:
        return box
    x1, y1, x2, y2 = box
    cos, sin = abs(math.cos(radians)), abs(math.sin(radians))
    width, height = abs(x2 - x1), abs(y2 - y1)
    across, down = (width * cos + height * sin) / 2, (width * sin + height * cos) / 2
    x, y = (x1 + x2) / 2, (y1 + y2) / 2
    return tuple(round(value, 4) for value in (x - across, y - down, x + across, y + down))


def settle(labels: Labels, where: str | Path) -> Labels:
    """Read the images' headers, make the boxes upright, clipped pixels, and drop empty ones."""
    if not labels.paths:
        raise UserError(f"{where} lists no images. Give labels with at least one.")
    headers = read_headers(labels.paths)
    first, second = labels.boxes[:, :2], labels.boxes[:, 2:]
    swapped = (second < first).any(1)
    ordered = np.hstack([np.minimum(first, second), np.maximum(first, second)])
    boxes, turned = _upright(replace(labels, boxes=ordered), headers, where)
    clipped = boxes.clip(0, np.tile(headers[labels.image, :2], 2)).astype(np.float32)
    filled = (clipped[:, 2:] > clipped[:, :2]).all(1)
    # A pixel or two outside is rounding, or a tool that counts from 0 where VOC counts from 1.
    cut = abs(clipped - boxes)
    far = (cut > np.maximum(2, 0.1 * np.tile(boxes[:, 2:] - boxes[:, :2], 2))).any(1)

    doubts = list(labels.doubts)
    for faulty, share, least, fault in (
        (~filled, 0.2, 2, "are empty or outside their images"),
        (far | ~filled, 0.25, 2, "reach far outside their images"),
        (swapped, 0.5, 10, "end before they start"),
    ):
        if many(int(faulty.sum()), len(boxes), share, least):
            image, box = labels.image[faulty][0], boxes[faulty][0]
            doubts.append(
                f"{faulty.sum():,} of {len(boxes):,} boxes {fault}, such as the one from "
                f"({box[0]:g}, {box[1]:g}) to ({box[2]:g}, {box[3]:g}) in {labels.paths[image]}, "
                f"which is {headers[image, 0]}x{headers[image, 1]}. Boxes are read as "
                f"{labels.form}: check that, and that the images were not resized after labelling."
            )
    counts = {
        "boxes clipped to the image": (cut[filled] > 0.01).any(1).sum(),
        "empty boxes dropped": (~filled).sum(),
        "boxes drawn from another corner": (swapped & filled).sum(),
        **labels.counts,
        "images labelled before their EXIF rotation, boxes turned to match": turned,
    }
    return replace(
        labels,
        image=labels.image[filled],
        category=labels.category[filled],
        boxes=clipped[filled],
        kind=labels.kind[filled],
        relative=False,
        headers=headers,
        counts=counts,
        doubts=doubts,
    )


def _upright(labels: Labels, headers: np.ndarray, ann_file: str | Path) -> tuple[np.ndarray, int]:
    """Return (M, 4) boxes in upright pixels, and the number of images whose boxes were turned.

    Boxes belong to the image as viewers show it, unless the stated sizes prove that they were
    drawn on the stored pixels, before the EXIF rotation.
    """
    sizes, orientations = headers[:, :2], headers[:, 2]
    if len(broken := labels.image[~np.isfinite(labels.boxes).all(1)]):
        raise UserError(
            f"{labels.origins[broken[0]]}: a box of {labels.paths[broken[0]]} "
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
            f"{labels.origins[first]} says {labels.sizes[first, 0]}x"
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
