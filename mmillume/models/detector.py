"""The domain-adaptive two-stage detector."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import torch
from mmdet.models.detectors import TwoStageDetector
from mmdet.registry import MODELS
from torch import Tensor, nn

from mmillume.errors import UserError
from mmillume.models.base_detector import AdaptiveDetector
from mmillume.models.batch import Batch
from mmillume.models.class_rows import with_classes
from mmillume.models.heads import roi_stage, rpn_stage, stock_reason
from mmillume.models.heads.common import classifier_of, plain_nms
from mmillume.models.heads.stock import freeze_masks
from mmillume.models.partner import Partner
from mmillume.ops.boxes import Boxes
from mmillume.ops.graphs import GraphCache


@MODELS.register_module()
class UDADetector(AdaptiveDetector, TwoStageDetector):
    """Faster R-CNN that learns boxes from source images and aligns them with target images.

    ``classes`` sizes the box head. ``neck`` is a ``SAFMNeck``. ``adaptation`` holds the arguments
    of ``AdaptiveModel.set_up``, ``partner`` those of ``Partner``, and the others
    are ``TwoStageDetector``'s.
    """

    def __init__(
        self,
        classes: Sequence[str],
        backbone: dict,
        neck: dict,
        rpn_head: dict,
        roi_head: dict,
        test_cfg: dict,
        train_cfg: dict | None = None,
        data_preprocessor: dict | None = None,
        init_cfg: dict | None = None,
        partner: dict | None = None,
        **adaptation: Any,
    ) -> None:
        if not classes or isinstance(classes, str):
            raise UserError("Set model.classes to the class names, for example ('car', 'person').")
        roi_head = copy.deepcopy(roi_head)
        heads = roi_head["bbox_head"]
        for head in heads if isinstance(heads, list) else [heads]:
            if head.setdefault("num_classes", len(classes)) != len(classes):
                raise UserError(
                    f"The box head has num_classes={head['num_classes']}, but there are "
                    f"{len(classes)} classes. Leave num_classes out; model.classes sets it."
                )
        super().__init__(
            backbone=backbone,
            neck=neck,
            rpn_head=rpn_head,
            roi_head=roi_head,
            train_cfg=train_cfg,
            test_cfg=test_cfg,
            data_preprocessor=data_preprocessor,
            init_cfg=init_cfg,
        )
        if train_cfg and not plain_nms(train_cfg.get("rpn_proposal")):
            self.rpn_head.unsupported = "train_cfg.rpn_proposal has no ordinary NMS"
        freeze_masks(self.roi_head)
        self._roi_settings = roi_head
        self.partner = None if partner is None else Partner(tuple(classes), **partner)
        self.set_up(classes, classifier_of(self.roi_head).in_features, **adaptation)

    @property
    def finest_stride(self) -> int:
        return self.rpn_head.prior_generator.strides[0][0]

    @property
    def smallest_anchor(self) -> float:
        anchors = self.rpn_head.prior_generator
        return anchors.base_sizes[0] * min(anchors.scales.tolist())

    @property
    def test_settings(self) -> dict:
        return self.roi_head.test_cfg

    @property
    def softmax_scores(self) -> bool:
        return True

    @property
    def detecting_partner(self) -> Partner | None:
        """The partner, if it has a part in the detections."""
        return (
            self.partner if self.partner and self.partner.detects and self.partner.useful else None
        )

    def head_losses(
        self, levels: Sequence[Tensor], batch: Batch, truths: Sequence[Boxes], aligned: int
    ) -> tuple[list[dict[str, Tensor]], Tensor | None, Tensor | None]:
        rpn_losses, proposals = rpn_stage(self.rpn_head).loss_and_propose(
            levels, batch.sizes, truths, self.train_cfg.get("rpn_proposal", self.test_cfg.rpn)
        )
        top = proposals.first(aligned)
        roi_losses, instances = roi_stage(self.roi_head).loss_and_embed(
            levels, batch.sizes, proposals, truths, top if aligned else None
        )
        return [a | b for a, b in zip(rpn_losses, roi_losses)], instances, top.labels >= 0

    def detect(self, images: Tensor, sizes: Tensor, fixed_shapes: bool = True) -> Boxes:
        """Detections in pixels of the normalised ``images`` (N, 3, H, W), best first.

        Without ``fixed_shapes``, the box head skips the proposals' padding.
        """
        levels, _ = self.features(images, sizes)
        rpn = rpn_stage(self.rpn_head)
        _, proposals = rpn.loss_and_propose(levels, sizes, [], self.rpn_head.test_cfg)
        if not fixed_shapes:
            proposals = proposals.first(max(1, int((proposals.labels >= 0).sum(dim=1).max())))
        return roi_stage(self.roi_head).detect(levels, sizes, proposals)

    def embed(self, levels: Sequence[Tensor], sizes: Tensor, boxes: Boxes) -> Tensor:
        """The box head's last hidden layer (N, G, C) for ``boxes``, given ``features``' levels."""
        _, hidden = roi_stage(self.roi_head).loss_and_embed(levels, sizes, boxes, [], boxes)
        assert hidden is not None
        return hidden

    def pretrained_parts(self) -> list[nn.Module]:
        heads = [m for m in self.roi_head.modules() if hasattr(m, "imagenet_names")]
        shared = [self.roi_head.shared_head] if self.roi_head.with_shared_head else []
        return [self.backbone, *shared, *heads, *filter(None, [self.partner])]

    def class_layers(self, count: int) -> nn.Module:
        with torch.device("meta"):
            head = MODELS.build(with_classes(self._roi_settings, count))
        return nn.ModuleDict({"roi_head": head})

    def head_problem(self) -> str | None:
        return stock_reason(self.rpn_head) or stock_reason(self.roi_head)

    @torch.no_grad()
    def infer(self, images: Tensor, sizes: Tensor) -> Boxes:
        """``detect`` at the speed that the device allows, joined by any partner's detections."""
        with self.speed.inference(images.device):
            if self.training or self.graph_problem():
                found = self.detect(images, sizes, fixed_shapes=False)
            else:
                settings = repr((self.rpn_head.test_cfg, self.roi_head.test_cfg))
                found = self.graphs.run(self.detect, [images, sizes], settings)
                found = Boxes(*(field.clone() for field in found))
            if (partner := self.detecting_partner) is None:
                return found
            return partner.join(found, partner(images, sizes), self.test_settings["max_per_img"])

    def _apply(self, function: Callable, *args: Any, **kwargs: Any) -> "UDADetector":
        self.graphs = GraphCache()  # moving the weights leaves old graphs pointing at nothing
        return super()._apply(function, *args, **kwargs)
