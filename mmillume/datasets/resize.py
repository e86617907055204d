"""How an image is brought to the model's size. This module needs neither torch nor mmcv."""

from collections.abc import Sequence
from numbers import Real

import cv2
import numpy as np

from mmillume.errors import UserError


class Resize:
    """Resizes images, keeping the aspect ratio.

    Args:
        short_side: The short side's length after resizing.
        long_side: A cap on the long side, or None for no cap.
        enlarge: Whether smaller images are scaled up.
        intensity_range: The values that become black and white in images of more than 8 bits.
        tile: For frames that are cut up rather than shrunk: the factor by which every frame is
            resized. The two sides are then those of a window, which the model sees at a time.
        frame: The usual width and height of the images before resizing. It changes nothing here,
            and tells ``detect`` at what scale the model has learnt its objects.
    """

    def __init__(
        self,
        short_side: int = 600,
        long_side: int | None = 1000,
        enlarge: bool = True,
        intensity_range: Sequence[float] | None = None,
        tile: float | None = None,
        frame: Sequence[int] | None = None,
    ) -> None:
        sides = [short_side] if long_side is None else [short_side, long_side]
        if not all(isinstance(side, Real) and side >= 1 for side in sides):
            raise UserError(
                f"PrepareImage needs positive sides, not {short_side!r} and {long_side!r}."
            )
        if intensity_range is not None and (
            np.shape(intensity_range) != (2,) or intensity_range[0] >= intensity_range[1]
        ):
            raise UserError(f"intensity_range must be (low, high), not {intensity_range}.")
        if tile is not None and not (isinstance(tile, int | float) and 0 < tile <= 8):
            raise UserError(
                f"PrepareImage's tile is None, or the factor that resizes a frame before it is "
                f"cut up: above 0 and at most 8, such as 1.0. It is not {tile!r}."
            )
        if frame is not None and (np.shape(frame) != (2,) or min(frame) < 1):
            raise UserError(f"PrepareImage's frame must be (width, height), not {frame}.")
        self.short_side = short_side
        self.long_side = long_side
        self.enlarge = enlarge
        self.intensity_range = intensity_range and tuple(intensity_range)
        self.tile = tile
        self.frame = frame and tuple(frame)

    def scale(self, width: int, height: int) -> float:
        """Return the factor by which an image of this size is resized."""
        if self.tile is not None:
            return float(self.tile)
        scale = self.short_side / min(width, height)
        if self.long_side is not None:
            scale = min(scale, self.long_side / max(width, height))
        return scale if self.enlarge else min(scale, 1.0)

    def size(self, width: int, height: int) -> tuple[int, int]:
        """Return the width and height to which an image of this size is resized."""
        scale = self.scale(width, height)
        return max(1, int(width * scale + 0.5)), max(1, int(height * scale + 0.5))

    def window(self, width: int, height: int) -> tuple[int, int]:
        """Return the width and height of a window in a resized frame of this size."""
        short, long = self.short_side, self.long_side or self.short_side
        across, down = (long, short) if width >= height else (short, long)
        return min(width, int(across)), min(height, int(down))

    def resize(self, image: np.ndarray) -> np.ndarray:
        """Resize an upright (H, W, 3) image."""
        height, width = image.shape[:2]
        size = self.size(width, height)
        if size == (width, height):
            return image
        # Bilinear sampling skips pixels below half size.
        interpolation = cv2.INTER_AREA if self.scale(width, height) < 0.5 else cv2.INTER_LINEAR
        return cv2.resize(image, size, interpolation=interpolation)

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value}" for name, value in vars(self).items())
        return f"{type(self).__name__}({settings})"
