"""The Python interface: ``mmillume.load(path)(image)``. An ONNX model needs no torch."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image, ImageOps

from mmillume.datasets.drawing import draw_boxes, save_picture
from mmillume.datasets.images import read_image, to_bgr
from mmillume.datasets.resize import Resize
from mmillume.errors import UserError
from mmillume.evaluation import Detections
from mmillume.inference.arguments import THRESHOLD, TILING
from mmillume.inference.frames import FrameDetector
from mmillume.inference.scale import ScaleChooser, learnt_scale

if TYPE_CHECKING:
    from mmengine import Config

type Source = str | os.PathLike | np.ndarray | Image.Image
type Threshold = float | Mapping[str, float] | None
type Tile = bool | float | str | None


@dataclass(frozen=True, eq=False)
class Result:
    """One image's detections, best first."""

    boxes: np.ndarray  # (N, 4) x1, y1, x2, y2 in pixels of the upright image
    labels: np.ndarray  # (N,) indices into ``classes``
    scores: np.ndarray  # (N,)
    classes: Sequence[str]
    tile: float | None  # the scale at which the image was cut into windows, if it was
    image: np.ndarray = field(repr=False)  # upright uint8 BGR (H, W, 3)

    def __len__(self) -> int:
        return len(self.scores)

    @property
    def names(self) -> list[str]:
        """The class of each box."""
        return [self.classes[label] for label in self.labels]

    def draw(self) -> Image.Image:
        """The image with its boxes."""
        return draw_boxes(self.image, self.boxes, self.labels, self.classes, self.scores)

    def save(self, path: str | Path) -> None:
        """Write ``draw``'s picture, in the format that the suffix of ``path`` names."""
        save_picture(self.draw(), path)


class Model:
    """A detector that takes files or arrays of any size. ``load`` makes one."""

    def __init__(self, detector: FrameDetector, threshold: Threshold, tile: Tile) -> None:
        self.detector, self.classes = detector, tuple(detector.classes)
        stored = detector.thresholds or [THRESHOLD] * len(self.classes)
        self.thresholds = dict(zip(self.classes, stored))
        self.thresholds = self._thresholds(threshold)
        choice: Any = TILING.get(tile, tile) if isinstance(tile, str) else tile
        self.tile = learnt_scale(detector) if choice is True else choice
        if self.tile not in (None, False):
            Resize(tile=self.tile)  # checks it
        self._choose_scale = ScaleChooser(detector)

    def __call__(self, source: Source | Iterable[Source], threshold: Threshold = None) -> Any:
        """The ``Result`` for a path, a BGR array or a Pillow image; for a list of them, a list."""
        if isinstance(source, list | tuple):
            return [self(one, threshold) for one in source]
        image = self._read(source)
        return self.keep(image, *self.find_all(image), threshold)

    def find_all(self, image: np.ndarray) -> tuple[Detections, float | None]:
        """A uint8 BGR image's detections at any score, and its ``Result.tile``."""
        scale = self._choose_scale(image) if self.tile is None else self.tile
        if not scale:
            return self.detector.whole(image), None
        return self.detector.in_tiles(image, scale), scale

    def keep(
        self, image: np.ndarray, found: Detections, tile: float | None, threshold: Threshold = None
    ) -> Result:
        """Those of ``find_all``'s detections that reach their class's threshold."""
        boxes, labels, scores = map(np.asarray, found)
        kept = scores.astype(float) >= np.array(list(self._thresholds(threshold).values()))[labels]
        return Result(boxes[kept], labels[kept], scores[kept], self.classes, tile, image)

    def _thresholds(self, given: Threshold) -> dict[str, float]:
        if not isinstance(given, Mapping):
            given = {} if given is None else dict.fromkeys(self.classes, given)
        for name, value in given.items():
            if name not in self.classes:
                raise UserError(f"The model has no class {name!r}; it has {list(self.classes)}.")
            if not 0 <= value <= 1:
                raise UserError(f"A threshold is between 0 and 1, not {value}.")
        return self.thresholds | dict(given)

    def _read(self, source: object) -> np.ndarray:
        limits = self.detector.prepare.intensity_range
        if isinstance(source, str | os.PathLike):
            return read_image(Path(source).expanduser(), limits)
        if isinstance(source, Image.Image):
            upright = ImageOps.exif_transpose(source) or source
            deep = upright.mode[0] in "IF"
            source = np.asarray(upright if deep else upright.convert("RGBA"))
            source = source if deep else source[..., [2, 1, 0, 3]]
        shape = source.shape if isinstance(source, np.ndarray) else ()
        if not (len(shape) in (2, 3) and all(shape) and shape[2:] <= (4,)):
            raise UserError(
                "An image is a path, a Pillow image, or an array (H, W) or (H, W, 3) in BGR order, "
                f"not {f'an array {shape}' if shape else type(source).__name__}."
            )
        return to_bgr(np.asarray(source), None, limits)


def load(
    path: str | Path,
    *,
    threshold: Threshold = None,
    tile: Tile = None,
    device: str | None = None,
    config: "str | Path | Config | None" = None,
    float32: bool = False,
) -> Model:
    """Open an exported ``.pth`` or ``.onnx`` file, a checkpoint, or a run's folder.

    Args:
        threshold: The least score, for all classes or by name. By default, those of the export.
        tile: False or "off" takes images whole; True or "on" cuts them into windows at the scale
            that the model learnt, and a number at that scale. By default, each image decides.
        device: By default, a GPU if there is one. An ONNX model runs on the CPU.
        config: The config that it was trained with, if it has modules of your own.
        float32: Keep a CPU from using bf16, which is faster and rounds differently.
    """
    path = Path(path).expanduser()
    if path.suffix.lower() != ".onnx":
        from mmillume.inference.predictor import Predictor, read_config

        return Model(Predictor(path, read_config(config), device, not float32), threshold, tile)
    if device not in (None, "cpu"):
        raise UserError(f"An ONNX model runs on the CPU here. For {device}, give the .pth file.")
    if config is not None:
        raise UserError(f"{path} is complete in itself, and takes no config.")
    from mmillume.inference.onnx_model import OnnxPredictor

    return Model(OnnxPredictor(path), threshold, tile)
