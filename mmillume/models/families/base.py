"""What a family of detectors has to give."""

from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

from mmdet.structures import DetDataSample
from torch import Tensor

from mmillume.models.class_rows import Rows
from mmillume.models.heads.common import Levels, Losses
from mmillume.models.stock_hooks import stock_samples
from mmillume.ops.boxes import Boxes


class Frames(NamedTuple):
    """The shapes of a batch's images."""

    sizes: Tensor  # (N, 2) unpadded
    divisor: int  # what the model has each image padded to
    canvas: Sequence[int]  # the height and width of the batch

    def samples(self, span: slice = slice(None), truth: Boxes | None = None) -> list[DetDataSample]:
        return stock_samples(self.sizes[span], truth, self.divisor, self.canvas)


class Family:
    """Runs the heads of a stock ``detector`` on feature levels. It holds no weights of its own."""

    NAME: ClassVar[str]
    BASE: ClassVar[type]

    def __init__(self, detector: Any) -> None:
        self.detector = detector

    @property
    def head(self) -> Any:
        """The module that scores the final boxes."""
        return self.detector.bbox_head

    @property
    def test_settings(self) -> dict:
        return self.detector.test_cfg or {}

    @property
    def anchors(self) -> Any:
        """The generator of the model's priors, if it has one."""
        return getattr(self.head, "prior_generator", None)

    def class_rows(self, found: dict[str, Rows]) -> dict[str, Rows]:
        """Correct what the shapes of the weights alone suggest."""
        return found

    def losses(
        self, levels: Levels, frames: Frames, truths: Sequence[Boxes], propose: bool
    ) -> tuple[list[Losses], Boxes | None]:
        """The losses for each of ``truths`` and, if asked, every image's likeliest boxes.

        An object's score is its weight. Nothing in an ignore region or an unsure box is taught as
        background.
        """
        raise NotImplementedError

    def detect(self, levels: Levels, frames: Frames) -> Boxes:
        """The stock detector's own detections."""
        raise NotImplementedError
