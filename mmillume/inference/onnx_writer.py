"""Writing a detector as an ONNX model, and checking it against PyTorch."""

import json
from pathlib import Path

import cv2
import numpy as np
import onnx
import torch

from mmillume import __version__
from mmillume.compat.onnx_export import trace_to_onnx
from mmillume.errors import UserError
from mmillume.evaluation import Detections
from mmillume.inference.onnx_model import OUTPUTS, OnnxPredictor
from mmillume.inference.portable import PortableDetector
from mmillume.inference.predictor import Predictor
from mmillume.models import UDADetector
from mmillume.paths import atomic_write

_ABOUT = (
    "Input `image`: uint8 BGR (height, width, 3), upright, resized as the `resize` metadata says. "
    "Outputs, best first: `boxes` (N, 4) as x1, y1, x2, y2 in pixels of `image`, `labels` (N,) as "
    "indices into the `classes` metadata, and `scores` (N,)."
)
# Rounding can swap two near-equal boxes in NMS. A wrong graph matches next to nothing.
_LEAST_MATCHED = 0.8


def onnx_problem(predictor: Predictor) -> str | None:
    """Why this model has no ONNX form, or None if it has one."""
    if not isinstance(predictor.model, UDADetector):
        return "only mmillume's own detector has an ONNX form here; give MMDeploy a --stock export"
    extra = [step["type"] for step in predictor.pipeline[2:] if step["type"] != "PackDetInputs"]
    return f"the test pipeline has {extra[0]}" if extra else predictor.model.head_problem()


def write_onnx(predictor: Predictor, path: str | Path) -> tuple[int, int]:
    """Write the ONNX model if it passes ``check_match``, and return that check's counts."""
    sides = predictor.prepare
    portable = PortableDetector(
        predictor.model, int(sides.short_side * (sides.long_side or 2 * sides.short_side))
    )
    try:
        traced = trace_to_onnx(
            portable.eval(),
            torch.zeros(128, 192, 3, dtype=torch.uint8),
            opset_version=17,
            input_names=["image"],
            output_names=OUTPUTS,
            dynamic_axes={"image": {0: "height", 1: "width"}} | {key: {0: "N"} for key in OUTPUTS},
        )
    except RuntimeError as error:  # an operator of a custom module that ONNX lacks, say
        raise UserError(
            f"PyTorch cannot write this model as ONNX ({str(error).strip().splitlines()[0]}). "
            "Export with --no-onnx."
        ) from error
    model = onnx.load_from_string(traced)
    model.producer_name, model.producer_version, model.doc_string = "mmillume", __version__, _ABOUT
    model.graph.output[0].type.tensor_type.shape.dim[1].dim_value = 4
    metadata = dict(classes=predictor.classes, thresholds=predictor.thresholds, resize=vars(sides))
    onnx.helper.set_model_props(model, {key: json.dumps(value) for key, value in metadata.items()})
    with atomic_write(path) as partial:
        partial.write_bytes(model.SerializeToString())
        return check_match(predictor, partial)


def check_match(predictor: Predictor, path: str | Path) -> tuple[int, int]:
    """Run both models on two made-up images, and count the detections that match, and all.

    The score threshold is lifted, or a trained model would find nothing in them.
    """
    exported, settings = OnnxPredictor(path, score_threshold=0), predictor.model.roi_head.test_cfg
    side, random = min(int(predictor.prepare.short_side), 1000), np.random.default_rng(0)
    threshold, settings["score_thr"] = settings["score_thr"], 0
    matched = total = 0
    try:
        for size in ((side * 4 // 3 + 1, side), (side, side * 5 // 4)):
            image = cv2.resize(random.integers(0, 256, (12, 12, 3), np.uint8), size)
            ours, theirs = predictor.run(image), exported.run(image)
            matched += count_matches(ours, theirs)
            total += max(np.size(ours.scores), np.size(theirs.scores))
    finally:
        settings["score_thr"] = threshold
    if matched < _LEAST_MATCHED * total:
        raise UserError(
            f"The ONNX model was not kept: only {matched} of {total} detections match PyTorch's. "
            "A custom module may choose its path by the image's size. Export with --no-onnx."
        )
    return matched, total


def count_matches(first: Detections, second: Detections) -> int:
    """How many of ``first`` are in ``second``: same class, within 0.1 pixel and 0.001 of score."""
    (boxes, labels, scores), others = map(np.asarray, first), list(map(np.asarray, second))
    near = np.abs(boxes[:, None] - others[0]).max(axis=2) < 0.1
    near &= (labels[:, None] == others[1]) & (np.abs(scores[:, None] - others[2]) < 1e-3)
    return int(near.any(axis=1).sum())
