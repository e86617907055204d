"""From a frame of any size to the model's input and back, whatever runs the model."""

import copy
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from mmillume.datasets.resize import Resize
from mmillume.evaluation import Detections
from mmillume.evaluation.tiles import Detect, detect_in_tiles


class FrameDetector:
    """Detects objects in upright uint8 BGR arrays (H, W, 3). A subclass implements ``run``.

    Detections come best first, in pixels of the array, down to the model's own ``score_thr``.
    """

    path: Path
    classes: Sequence[str]
    thresholds: Sequence[float] | None  # an export's least score for each class
    prepare: Resize

    def run(self, image: np.ndarray) -> Detections:
        """The detections in an image that has the model's size already."""
        raise NotImplementedError

    def __call__(self, image: np.ndarray, prepare: Resize | None = None) -> Detections:
        """The detections in an image that is resized, or cut up, as ``prepare`` says.

        By default that is the model's own, which is the target domain's.
        """
        if prepare is not None:
            other = copy.copy(self)
            other.prepare = prepare
            return other(image)
        if self.prepare.tile is not None:
            return self.in_tiles(image, self.prepare.tile)
        return self.whole(image)

    def whole(self, image: np.ndarray) -> Detections:
        """The detections in an image that is resized to the model's sides."""
        resize = copy.copy(self.prepare)
        resize.tile = None
        return self._run_resized(image, resize)

    def in_tiles(self, image: np.ndarray, scale: float) -> Detections:
        """The detections in windows of an image, each of which is resized by ``scale``."""
        size = image.shape[1::-1]
        return detect_in_tiles(self.windows_of(image, scale), size, self.window(size, scale))

    def window(self, size: Sequence[int], scale: float) -> tuple[int, int]:
        """The width and height of a window at this ``scale``, in pixels of a frame of ``size``."""
        width, height = self.prepare.window(*Resize(tile=scale).size(*size))
        return max(1, round(width / scale)), max(1, round(height / scale))

    def windows_of(self, image: np.ndarray, scale: float) -> Detect:
        """Detects in a part of ``image``. Only that part is resized, which bounds the memory."""
        resize = Resize(tile=scale)
        return lambda rows, columns: self._run_resized(image[rows, columns], resize)

    def _run_resized(self, image: np.ndarray, resize: Resize) -> Detections:
        resized = np.ascontiguousarray(resize.resize(image))
        found = self.run(resized)
        factor = np.tile(np.divide(resized.shape[1::-1], image.shape[1::-1]), 2)
        return found._replace(boxes=np.asarray(found.boxes) / factor.astype(np.float32))
