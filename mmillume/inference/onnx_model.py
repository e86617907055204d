"""Writing a detector as an ONNX model, checking it, and running it under onnxruntime."""

import io
import json
import warnings
from pathlib import Path

import cv2
import numpy as np
import onnx
import onnxruntime
import torch

from mmillume import __version__
from mmillume.compat.onnx_export import trace_to_onnx
from mmillume.datasets.transforms import PrepareImage
from mmillume.errors import UserError
from mmillume.evaluation import Detections
from mmillume.inference.portable import PortableDetector
from mmillume.inference.predictor import Predictor
from mmillume.paths import atomic_write

_OUTPUTS = ["boxes", "labels", "scores"]
_ABOUT = (
    "Input `image`: uint8 BGR (height, width, 3), upright, resized as the `resize` metadata says. "
    "Outputs, best first: `boxes` (N, 4) as x1, y1, x2, y2 in pixels of `image`, `labels` (N,) as "
    "indices into the `classes` metadata, and `scores` (N,)."
)
# Rounding can swap two near-equal boxes in NMS. A wrong graph matches next to nothing.
_LEAST_MATCHED = 0.8


class OnnxPredictor:
    """``Predictor`` for a file that ``write_onnx`` wrote. It runs on the CPU."""

    def __init__(self, path: str | Path, score_threshold: float | None = None) -> None:
        options = onnxruntime.SessionOptions()
        if score_threshold is not None:
            threshold = np.array([score_threshold], np.float32)
            self._threshold = onnxruntime.OrtValue.ortvalue_from_numpy(threshold)  # kept alive
            options.add_initializer("score_threshold", self._threshold)
        try:
            self.session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        except Exception as error:  # onnxruntime's errors share no narrower base
            raise UserError(f"Cannot read the ONNX model {path}: {error}") from None
        metadata = self.session.get_modelmeta().custom_metadata_map
        if not metadata.keys() >= {"classes", "resize"}:
            raise UserError(f"{path} names no classes, so `mmillume export` did not write it.")
        self.classes = tuple(json.loads(metadata["classes"]))
        self.prepare = PrepareImage(**json.loads(metadata["resize"]))

    def __call__(self, image: np.ndarray) -> Detections:
        prepared = self.prepare({"img": image})
        boxes, labels, scores = self.session.run(_OUTPUTS, {"image": prepared["img"]})
        return Detections(boxes / np.float32(prepared["scale_factor"] * 2), labels, scores)


def write_onnx(predictor: Predictor, path: str | Path) -> tuple[int, int]:
    """Write the ONNX model if it passes ``check_match``, and return that check's counts."""
    extra = [step["type"] for step in predictor.pipeline[2:] if step["type"] != "PackDetInputs"]
    problem = predictor.model.head_problem() or (extra and f"the test pipeline has {extra[0]}")
    if problem:
        raise UserError(f"This model has no ONNX form: {problem}. Export it with --no-onnx.")
    traced = io.BytesIO()
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")  # of strides frozen in the trace, which are constants
        trace_to_onnx(
            PortableDetector(predictor.model).eval(),
            (torch.zeros(128, 192, 3, dtype=torch.uint8),),
            traced,
            opset_version=17,
            input_names=["image"],
            output_names=_OUTPUTS,
            dynamic_axes={"image": {0: "height", 1: "width"}} | {key: {0: "N"} for key in _OUTPUTS},
        )
    model = onnx.load_from_string(traced.getvalue())
    model.producer_name, model.producer_version, model.doc_string = "mmillume", __version__, _ABOUT
    model.graph.output[0].type.tensor_type.shape.dim[1].dim_value = 4
    metadata = {"classes": predictor.classes, "resize": vars(predictor.prepare)}
    onnx.helper.set_model_props(model, {key: json.dumps(value) for key, value in metadata.items()})
    with atomic_write(path) as partial:
        partial.write_bytes(model.SerializeToString())
        return check_match(predictor, partial)


def check_match(predictor: Predictor, path: str | Path) -> tuple[int, int]:
    """Run both models on two made-up images, and count the detections that match, and all.

    The score threshold is lifted, or a trained model would find nothing in them.
    """
    exported, settings = OnnxPredictor(path, score_threshold=0), predictor.model.roi_head.test_cfg
    side, random = min(predictor.prepare.short_side, 1000), np.random.default_rng(0)
    threshold, settings["score_thr"] = settings["score_thr"], 0
    matched = total = 0
    try:
        for size in ((side * 4 // 3 + 1, side), (side, side * 5 // 4)):
            image = cv2.resize(random.integers(0, 256, (12, 12, 3), np.uint8), size)
            ours, theirs = predictor(image), exported(image)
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
