"""Training on a frame that is larger than the model's input: one random window at a time."""

import numpy as np

_LEAST_VISIBLE = 0.5  # an object cut to less of its area becomes an ignore region
_KEEP_EMPTY = 0.2  # the chance that a window with no whole object stays, as background


def choose_window(size: np.ndarray, window: np.ndarray, objects: np.ndarray) -> np.ndarray:
    """Draw a window's x1, y1, x2, y2 from numpy's global generator, which each ``Draw`` seeds.

    ``size`` and ``window`` are a width and a height, and ``objects`` are the frame's (K, 4) boxes.
    """
    # Drawn past the border and pushed back, or the frame's edges would hardly ever be seen.
    corner = np.random.uniform(-window / 2, size - window / 2).clip(0, size - window)
    whole = (objects[:, :2] >= corner) & (objects[:, 2:] <= corner + window)
    if len(objects) and not whole.all(1).any() and np.random.rand() >= _KEEP_EMPTY:
        box = objects[np.random.randint(len(objects))]
        first, last = box[2:] - window, box[:2]
        corner = (first + np.random.rand(2) * (last - first)).clip(0, size - window)
    corner = corner.round().astype(int)
    return np.concatenate([corner, corner + window])


def cut_labels(truth: dict, region: np.ndarray) -> dict:
    """Return the ``gt_`` arrays of the boxes in ``region`` (4,), measured from its corner."""
    boxes = truth["gt_bboxes"]
    cut = boxes.clip(np.tile(region[:2], 2), np.tile(region[2:], 2))
    visible = (cut[:, 2:] - cut[:, :2]).prod(1)
    # An object larger than the window is still taught where it fills enough of one.
    most = np.minimum(boxes[:, 2:] - boxes[:, :2], region[2:] - region[:2]).prod(1)
    ignored = truth["gt_ignore_flags"] | (visible < _LEAST_VISIBLE * most)
    return dict(
        gt_bboxes=(cut - np.tile(region[:2], 2))[visible > 0].astype(np.float32),
        gt_bboxes_labels=truth["gt_bboxes_labels"][visible > 0],
        gt_ignore_flags=ignored[visible > 0],
    )
