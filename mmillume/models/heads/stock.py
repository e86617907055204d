"""Any of MMDetection's RPN and RoI heads, behind the interface of the batched ones."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from mmdet.models.dense_heads import AnchorHead
from mmdet.models.roi_heads import BBoxHead
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData
from torch import Tensor, nn

from mmillume.models.batch import from_instances, to_instances, to_samples
from mmillume.models.heads import common
from mmillume.models.heads.common import Levels, Losses
from mmillume.models.stock_hooks import (
    float_outputs,
    replaced,
    scalars,
    sheltered,
    stock_samples,
    weigh,
    wrapped,
)
from mmillume.ops.boxes import Boxes

MASK_PARTS = ("mask_", "point_")  # how the names of a RoI head's parts for masks begin


def freeze_masks(roi_head: nn.Module) -> None:
    """No mask is labelled, so a mask head is left as it is, and is never run."""
    for name, part in roi_head.named_children():
        if name.startswith(MASK_PARTS):
            part.requires_grad_(False)


def _assign(assign: Any, candidates: InstanceData, truth: InstanceData, regions: Any) -> Any:
    """The stock assigners know no unsure box, and forget ignore regions if there is no object."""
    result = assign(candidates, truth, regions[~regions.unsure] if len(regions) else regions)
    result.gt_inds[(result.gt_inds == 0) & sheltered(candidates.priors, regions)] = -1
    return result


def _anchor_targets(
    find: Any, anchors: Tensor, valid: Tensor, truth: Any, *rest: Any, **kw: Any
) -> Any:
    targets = find(anchors, valid, truth, *rest, **kw)
    weigh(targets, targets[0] == 0, truth.weights[targets[-1].pos_assigned_gt_inds])
    return targets


class StockRPNStage:
    """See ``BatchedRPNHead``. Anchors count as far as each image was padded to a ``divisor``."""

    def __init__(self, head: Any, divisor: int = 1) -> None:
        self.head, self.divisor = head, divisor

    @contextmanager
    def _teaching(self) -> Iterator[None]:
        with ExitStack() as hooks:
            if type(self.head).get_targets is AnchorHead.get_targets:
                hooks.enter_context(wrapped(self.head.assigner, "assign", _assign))
                hooks.enter_context(wrapped(self.head, "_get_targets_single", _anchor_targets))
            yield

    def loss_and_propose(
        self, levels: Levels, sizes: Tensor, truths: Sequence[Boxes], settings: dict
    ) -> tuple[list[Losses], Boxes]:
        losses, proposals = [], []
        with float_outputs(self.head):
            for span, truth in common.spans(truths):
                objects = truth._replace(labels=truth.labels.clamp(max=0))
                with self._teaching():
                    found, boxes = self.head.loss_and_predict(
                        [level[span] for level in levels],
                        stock_samples(sizes[span], objects, self.divisor),
                        proposal_cfg=settings,
                    )
                named = {k if "rpn" in k else f"rpn_{k}": value for k, value in found.items()}
                losses.append(scalars(named))
                proposals += boxes
            if (done := len(proposals)) < len(sizes):
                metas = [
                    sample.metainfo for sample in stock_samples(sizes[done:], None, self.divisor)
                ]
                with torch.no_grad():
                    outputs = self.head([level[done:] for level in levels])
                    proposals += self.head.predict_by_feat(
                        *outputs, batch_img_metas=metas, cfg=settings
                    )
        return losses, from_instances(proposals)


class StockRoIStage:
    """See ``BatchedRoIHead``."""

    def __init__(self, head: Any) -> None:
        self.head = head
        self.box_heads = [module for module in head.modules() if isinstance(module, BBoxHead)]

    @contextmanager
    def _for_boxes(self, levels: Levels) -> Iterator[Levels]:
        with float_outputs(*self.box_heads), replaced(self.head, "mask_head", None):
            # The stock extractor casts the boxes to the features' dtype.
            yield [level.float().contiguous() for level in levels]

    def _loss(self, levels: Levels, proposals: Boxes, samples: list[DetDataSample]) -> Losses:
        def box_targets(find: Any, drawn: list, *rest: Any, **options: Any) -> Any:
            targets = find(drawn, *rest, **options)
            weights = [
                sample.gt_instances.weights[own.pos_assigned_gt_inds]
                for sample, own in zip(samples, drawn)
            ]
            weigh(targets, targets[0] < self.box_heads[0].num_classes, torch.cat(weights))
            return targets

        assigners = self.head.bbox_assigner
        with ExitStack() as hooks:
            for assigner in assigners if isinstance(assigners, list) else [assigners]:
                hooks.enter_context(wrapped(assigner, "assign", _assign))
            for head in self.box_heads:
                if type(head).get_targets is BBoxHead.get_targets:
                    hooks.enter_context(wrapped(head, "get_targets", box_targets))
            return scalars(self.head.loss(levels, to_instances(proposals), samples))

    def loss_and_embed(
        self,
        levels: Levels,
        sizes: Tensor,
        proposals: Boxes,
        truths: Sequence[Boxes],
        embed: Boxes | None,
    ) -> tuple[list[Losses], Tensor | None]:
        with self._for_boxes(levels) as levels:
            losses = [
                self._loss(
                    [level[span] for level in levels],
                    proposals.images(span),
                    stock_samples(sizes[span], truth),
                )
                for span, truth in common.spans(truths)
            ]
            if embed is None:
                return losses, None
            with common.hidden_layer(self.head) as hidden:
                boxes = [InstanceData(bboxes=xyxy) for xyxy in embed.xyxy]
                self.head(levels, boxes, to_samples(sizes))
        return losses, hidden[0].unflatten(0, embed.labels.shape)

    def detect(self, levels: Levels, sizes: Tensor, proposals: Boxes) -> Boxes:
        with self._for_boxes(levels) as levels:
            found = self.head.predict(levels, to_instances(proposals), to_samples(sizes))
        return from_instances(found)
