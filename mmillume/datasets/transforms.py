"""The one transform between a decoded file and the model, in training and inference alike."""

from collections.abc import Sequence

import cv2
import numpy as np
from mmcv.transforms import BaseTransform
from mmdet.registry import TRANSFORMS

from mmillume.datasets.images import read_header, to_bgr
from mmillume.errors import UserError


@TRANSFORMS.register_module()
class PrepareImage(BaseTransform):
    """Make an image upright 8-bit BGR, and resize it and its boxes, keeping the aspect ratio.

    It follows ``LoadImageFromFile(color_type='unchanged')``, which keeps alpha and 16-bit values.

    Args:
        short_side: The short side's length after resizing.
        long_side: A cap on the long side, or None for no cap.
        enlarge: Whether smaller images are scaled up.
        intensity_range: The values that become black and white in images of more than 8 bits.
    """

    def __init__(
        self,
        short_side: int = 600,
        long_side: int | None = 1000,
        enlarge: bool = True,
        intensity_range: Sequence[float] | None = None,
    ) -> None:
        if short_side < 1 or (long_side is not None and long_side < 1):
            raise UserError(f"PrepareImage needs positive sides, not {short_side} and {long_side}.")
        if intensity_range is not None and (
            len(intensity_range) != 2 or intensity_range[0] >= intensity_range[1]
        ):
            raise UserError(f"intensity_range must be (low, high), not {intensity_range}.")
        self.short_side = short_side
        self.long_side = long_side
        self.enlarge = enlarge
        self.intensity_range = intensity_range and tuple(intensity_range)

    def scale(self, width: int, height: int) -> float:
        """Return the factor by which an image of this size is resized."""
        scale = self.short_side / min(width, height)
        if self.long_side is not None:
            scale = min(scale, self.long_side / max(width, height))
        return scale if self.enlarge else min(scale, 1.0)

    def resize(self, image: np.ndarray) -> np.ndarray:
        """Resize an upright (H, W, 3) image."""
        height, width = image.shape[:2]
        scale = self.scale(width, height)
        size = max(1, int(width * scale + 0.5)), max(1, int(height * scale + 0.5))
        if size == (width, height):
            return image
        # Bilinear sampling skips pixels below half size.
        interpolation = cv2.INTER_AREA if scale < 0.5 else cv2.INTER_LINEAR
        return cv2.resize(image, size, interpolation=interpolation)

    def transform(self, results: dict) -> dict:
        """Replace ``img``, and set ``ori_shape``, ``img_shape`` and ``scale_factor``."""
        path = results.get("img_path")
        upright = to_bgr(results["img"], read_header(path) if path else None, self.intensity_range)
        return set_image(results, self.resize(upright), upright.shape[:2])

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value}" for name, value in vars(self).items())
        return f"{type(self).__name__}({settings})"


def set_image(results: dict, image: np.ndarray, ori_shape: tuple[int, ...]) -> dict:
    """Put a resized (H, W, 3) image in ``results``, and scale the boxes there to match."""
    height, width = image.shape[:2]
    factor = width / ori_shape[1], height / ori_shape[0]
    results.update(img=image, img_shape=(height, width), ori_shape=ori_shape, scale_factor=factor)
    boxes = results.get("gt_bboxes")
    if isinstance(boxes, np.ndarray):
        results["gt_bboxes"] = boxes * np.array(factor * 2, np.float32)
    elif boxes is not None:
        boxes.rescale_(factor)
    return results
