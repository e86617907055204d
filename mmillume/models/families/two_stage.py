"""Faster, Mask and Cascade R-CNN and their kin: an RPN, and then a RoI head."""

from collections.abc import Sequence
from typing import Any

from mmdet.models.dense_heads.base_dense_head import BaseDenseHead
from mmdet.models.detectors import TwoStageDetector

from mmillume.errors import UserError
from mmillume.models.families.base import Family, Frames
from mmillume.models.heads.common import Levels, Losses
from mmillume.models.heads.stock import StockRoIStage, StockRPNStage, freeze_masks
from mmillume.ops.boxes import Boxes


class TwoStage(Family):
    NAME, BASE = "two-stage", TwoStageDetector

    def __init__(self, detector: Any) -> None:
        super().__init__(detector)
        if not isinstance(getattr(detector, "rpn_head", None), BaseDenseHead):
            raise UserError(f"{type(detector).__name__} cannot be adapted: it has no RPN.")
        freeze_masks(detector.roi_head)
        self.roi_stage = StockRoIStage(detector.roi_head)

    @property
    def head(self) -> Any:
        return self.roi_stage.box_heads[-1]

    @property
    def test_settings(self) -> dict:
        return self.detector.test_cfg.rcnn

    @property
    def anchors(self) -> Any:
        return getattr(self.detector.rpn_head, "prior_generator", None)

    def losses(
        self, levels: Levels, frames: Frames, truths: Sequence[Boxes], propose: bool
    ) -> tuple[list[Losses], Boxes | None]:
        settings = self.detector.train_cfg.get("rpn_proposal", self.detector.test_cfg.rpn)
        first, proposals = self._propose(levels, frames, truths, settings)
        second, _ = self.roi_stage.loss_and_embed(levels, frames.sizes, proposals, truths, None)
        return [a | b for a, b in zip(first, second)], proposals

    def detect(self, levels: Levels, frames: Frames) -> Boxes:
        _, proposals = self._propose(levels, frames, [], self.detector.test_cfg.rpn)
        return self.roi_stage.detect(levels, frames.sizes, proposals)

    def _propose(
        self, levels: Levels, frames: Frames, truths: Sequence[Boxes], settings: dict
    ) -> tuple[list[Losses], Boxes]:
        stage = StockRPNStage(self.detector.rpn_head, frames.divisor)
        return stage.loss_and_propose(levels, frames.sizes, truths, settings)
