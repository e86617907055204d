"""MMDetection's RPN head, batched over images and free of host synchronisation."""

from collections.abc import Sequence
from typing import Any

import torch
from mmdet.models.dense_heads import RPNHead
from mmdet.models.task_modules import AnchorGenerator
from mmdet.registry import MODELS
from torch import Tensor

from mmillume.models.heads import common
from mmillume.models.heads.common import Levels, Losses
from mmillume.ops import matching
from mmillume.ops.boxes import EMPTY, Boxes, DeltaCoder, clip, take, valid_pixels
from mmillume.ops.nms import nms


@MODELS.register_module()
class BatchedRPNHead(RPNHead):
    """``RPNHead`` with the same arguments, parameters and results."""

    nms = staticmethod(nms)  # an export replaces it

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        generator, sampler = self.prior_generator, getattr(self, "sampler", None)
        self.unsupported = common.first_unsupported(
            self,
            self,
            getattr(self, "assigner", None),
            sampler,
            anchor_generator=type(generator) is AnchorGenerator
            and all(x == y for x, y in generator.strides),
            objectness=self.use_sigmoid_cls,
            add_gt_as_proposals=not getattr(sampler, "add_gt_as_proposals", False),
        )
        if not self.unsupported:
            self.coder = DeltaCoder(self.bbox_coder.means, self.bbox_coder.stds)
            self.strides = [stride for stride, _ in generator.strides]
            self.register_buffer("base_anchors", torch.stack(generator.base_anchors), False)

    def loss_and_propose(
        self, levels: Levels, sizes: Tensor, truths: Sequence[Boxes], settings: dict
    ) -> tuple[list[Losses], Boxes]:
        """The losses for each of ``truths``, and every image's proposals, best first."""
        score_maps, delta_maps = self(levels)
        shapes = [scores.shape[2:] for scores in score_maps]
        anchors = [self._anchors(level, shape) for level, shape in enumerate(shapes)]
        logits = [scores.permute(0, 2, 3, 1).flatten(1) for scores in score_maps]
        deltas = [d.permute(0, 2, 3, 1).reshape(len(d), -1, 4) for d in delta_maps]
        with torch.no_grad():
            proposals = self._propose(anchors, logits, deltas, sizes, settings)
        if not truths:
            return [], proposals

        all_anchors, all_logits, all_deltas = (torch.cat(x, 1) for x in (anchors, logits, deltas))
        usable = self._usable(all_anchors, shapes, sizes)
        losses = [
            self._loss(all_anchors, usable[span], all_logits[span], all_deltas[span], truth)
            for span, truth in common.spans(truths)
        ]
        return losses, proposals

    def _anchors(self, level: int, shape: Sequence[int]) -> Tensor:
        """One level's anchors (1, H * W * A, 4), in MMDetection's order."""
        base = self.base_anchors[level]
        axes = (torch.arange(length, device=base.device) * self.strides[level] for length in shape)
        y, x = torch.meshgrid(*axes, indexing="ij")
        return (torch.stack([x, y, x, y], dim=-1)[:, :, None] + base).view(1, -1, 4)

    def _usable(self, anchors: Tensor, shapes: Sequence[Sequence[int]], sizes: Tensor) -> Tensor:
        """Which anchors (N, P) sit on the image and stay within the allowed border."""
        cells = [valid_pixels(sizes, *level).flatten(1) for level in zip(shapes, self.strides)]
        usable = torch.cat(cells, dim=1)[..., None].expand(-1, -1, self.num_base_priors).flatten(1)
        if (border := self.train_cfg["allowed_border"]) >= 0:
            limits = sizes.flip(1)[:, None] + border
            usable = usable & ((anchors[..., :2] >= -border) & (anchors[..., 2:] < limits)).all(-1)
        return usable

    def _loss(
        self, anchors: Tensor, usable: Tensor, logits: Tensor, deltas: Tensor, truth: Boxes
    ) -> Losses:
        matches = matching.match(anchors, usable, truth, common.match_rule(self.assigner))
        index, drawn = matching.sample(matches, self.sampler.num, self.sampler.pos_fraction)
        wanted = self.coder.encode(anchors[0][index], take(truth.xyxy, drawn.slot)).flatten(0, 1)
        logits, deltas = take(logits, index).float(), take(deltas, index).float().flatten(0, 1)
        # As in MMDetection, an image counts for at least one positive and one negative.
        count = drawn.positive.sum(1).clamp(min=1).sum() + drawn.negative.sum(1).clamp(min=1).sum()
        positive, (for_class, for_box) = drawn.positive.flatten(), common.loss_weights(drawn, truth)
        objectness = common.weighted_sum(
            self.loss_cls, logits.flatten(), positive.long(), for_class
        )
        return {
            "loss_rpn_cls": objectness / count,
            "loss_rpn_bbox": common.weighted_sum(self.loss_bbox, deltas, wanted, for_box) / count,
        }

    def _propose(
        self, anchors: Levels, logits: Levels, deltas: Levels, sizes: Tensor, settings: dict
    ) -> Boxes:
        most, parts = settings.get("nms_pre", -1), []
        for level, (priors, scores, moves) in enumerate(zip(anchors, logits, deltas)):
            scores, index = scores.sort(dim=1, descending=True, stable=True)
            if most > 0:
                scores, index = scores[:, :most], index[:, :most]
            parts.append(
                (priors[0][index], take(moves, index), scores, torch.full_like(index, level))
            )
        priors, moves, scores, levels = (torch.cat(field, dim=1) for field in zip(*parts))
        xyxy = clip(self.coder.decode(priors, moves.float()), sizes)
        large = (xyxy[..., 2:] - xyxy[..., :2] > settings.get("min_bbox_size", -1)).all(dim=-1)
        kept = self.nms(
            Boxes(xyxy, torch.where(large, levels, EMPTY), scores.float().sigmoid()),
            settings["nms"]["iou_threshold"],
            settings["max_per_img"],
        )
        return kept._replace(labels=kept.labels.clamp(max=0))
