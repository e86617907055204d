"""A test pipeline may resize an image, but must not move what is in it in any other way."""

from collections.abc import Callable, Sequence

import numpy as np
from mmcv.transforms import LoadAnnotations
from mmdet.structures.bbox import get_box_tensor

from mmillume.errors import UserError

_PROBE = np.array([[0.1, 0.15, 0.4, 0.7], [0.55, 0.8, 0.98, 0.97]], np.float32)


def run_unmoved(results: dict, steps: Sequence[Callable]) -> dict:
    """Run ``steps``, and refuse one after which ``scale_factor`` would not lead a box back.

    Detections are only divided by that factor, so they would lie beside their objects. Two made-up
    boxes travel with the image, which finds any such step whatever it is called.
    """
    height, width = results.get("ori_shape") or (results["height"], results["width"])
    original = _PROBE * np.array([width, height] * 2, np.float32)
    for step in steps:
        if isinstance(step, LoadAnnotations):  # the dataset adds the labels itself
            continue
        results.update(
            gt_bboxes=original * _factor(results),
            gt_bboxes_labels=np.zeros(len(original), np.int64),
            gt_ignore_flags=np.zeros(len(original), bool),
        )
        results = step(results)
        boxes = results["gt_bboxes"] if results else original[:0]
        boxes = boxes if isinstance(boxes, np.ndarray) else get_box_tensor(boxes).numpy()
        if (
            boxes.shape != original.shape
            or "flip" in results  # it may have spared this image by chance
            or not np.allclose(boxes, original * _factor(results), atol=0.5)
        ):
            raise UserError(
                f"{type(step).__name__} in the test pipeline moves the image's objects, so "
                "detections would miss them. Remove it: PrepareImage sets the size, and `augment` "
                "flips and zooms in training."
            )
    return {key: value for key, value in results.items() if not key.startswith("gt_")}


def _factor(results: dict) -> np.ndarray:
    return np.array([*results.get("scale_factor", (1, 1))] * 2, np.float32)
