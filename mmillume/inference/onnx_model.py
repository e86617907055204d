"""An exported ONNX model, run under onnxruntime. This imports no torch."""

import json
import os
from pathlib import Path

import cv2
import numpy as np
import onnxruntime

from mmillume.datasets.resize import Resize
from mmillume.errors import UserError
from mmillume.evaluation import Detections
from mmillume.inference.frames import FrameDetector

OUTPUTS = ["boxes", "labels", "scores"]


class OnnxPredictor(FrameDetector):
    """``Predictor`` for a file that ``write_onnx`` wrote. It runs on the CPU."""

    def __init__(self, path: str | Path, score_threshold: float | None = None) -> None:
        self.path, options = Path(path), onnxruntime.SessionOptions()
        # Left to itself, onnxruntime takes every core, even those that this process may not use.
        if (cores := cv2.getNumberOfCPUs()) != os.cpu_count():
            options.intra_op_num_threads = cores
        if score_threshold is not None:
            threshold = np.array([score_threshold], np.float32)
            self._threshold = onnxruntime.OrtValue.ortvalue_from_numpy(threshold)  # kept alive
            options.add_initializer("score_threshold", self._threshold)
        try:
            self.session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        except Exception as error:  # onnxruntime's errors share no narrower base
            reason = error if self.path.exists() else "there is no such file."
            raise UserError(f"Cannot read the ONNX model {path}: {reason}") from None
        metadata = self.session.get_modelmeta().custom_metadata_map
        try:
            self.classes = tuple(json.loads(metadata["classes"]))
            self.thresholds = json.loads(metadata.get("thresholds", "null"))
            self.prepare = Resize(**json.loads(metadata["resize"]))
        except (KeyError, TypeError, ValueError):
            raise UserError(
                f"{path} lacks the metadata that this release's `mmillume export` writes."
            ) from None

    def run(self, image: np.ndarray) -> Detections:
        return Detections(*self.session.run(OUTPUTS, {"image": image}))
