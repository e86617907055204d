"""The one transform between a decoded file and the model, in training and inference alike."""

import numpy as np
from mmcv.transforms import BaseTransform
from mmdet.registry import TRANSFORMS

from mmillume.datasets.images import read_header, to_bgr
from mmillume.datasets.resize import Resize


@TRANSFORMS.register_module()
class PrepareImage(Resize, BaseTransform):
    """Make an image upright 8-bit BGR, and resize it and its boxes. See ``Resize``'s arguments.

    It follows ``LoadImageFromFile(color_type='unchanged')``, which keeps alpha and 16-bit values.
    """

    def transform(self, results: dict) -> dict:
        """Replace ``img``, and set what ``set_image`` sets."""
        path = results.get("img_path")
        upright = to_bgr(results["img"], read_header(path) if path else None, self.intensity_range)
        return self.set_image(results, self.resize(upright), upright.shape[:2])

    def set_image(self, results: dict, image: np.ndarray, ori_shape: tuple[int, ...]) -> dict:
        """Put a resized (H, W, 3) image in ``results``, and scale the boxes there to match.

        Sets ``ori_shape``, ``img_shape``, ``scale_factor`` and, for a frame that has to be cut up,
        ``window``: a width and a height.
        """
        height, width = image.shape[:2]
        factor = width / ori_shape[1], height / ori_shape[0]
        results.update(
            img=image, img_shape=(height, width), ori_shape=ori_shape, scale_factor=factor
        )
        if self.tile is not None and (window := self.window(width, height)) != (width, height):
            results["window"] = window
        boxes = results.get("gt_bboxes")
        if isinstance(boxes, np.ndarray):
            results["gt_bboxes"] = boxes * np.array(factor * 2, np.float32)
        elif boxes is not None:
            boxes.rescale_(factor)
        return results
