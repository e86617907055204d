"""MMDetection's standard RoI head, batched over images and free of host synchronisation."""

from collections.abc import Sequence
from typing import Any

import torch
from mmdet.models.roi_heads import BBoxHead, SingleRoIExtractor, StandardRoIHead
from mmdet.registry import MODELS
from torch import Tensor

from mmillume.models.heads import common
from mmillume.models.heads.common import Levels, Losses
from mmillume.ops import matching
from mmillume.ops.boxes import EMPTY, Boxes, DeltaCoder, clip, take
from mmillume.ops.matching import Matches
from mmillume.ops.nms import nms
from mmillume.ops.roi_align import pyramid_roi_align


@MODELS.register_module()
class BatchedRoIHead(StandardRoIHead):
    """``StandardRoIHead`` for boxes, with the same arguments, parameters and results."""

    nms = staticmethod(nms)  # an export replaces it

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        head, layer = self.bbox_head, self.bbox_roi_extractor.roi_layers[0]
        self.unsupported = common.first_unsupported(
            self,
            head,
            self.bbox_assigner,
            self.bbox_sampler,
            bbox_roi_extractor=type(self.bbox_roi_extractor) is SingleRoIExtractor
            and common.plain_roi_align(layer),
            bbox_head=type(head).loss is BBoxHead.loss
            and head.with_reg
            and not getattr(head.loss_cls, "use_sigmoid", False),
            mask_head=not self.with_mask,
        )
        if not self.unsupported:
            self.coder = DeltaCoder(head.bbox_coder.means, head.bbox_coder.stds)

    def loss_and_embed(
        self,
        levels: Levels,
        sizes: Tensor,
        proposals: Boxes,
        truths: Sequence[Boxes],
        embed: Boxes | None,
    ) -> tuple[list[Losses], Tensor | None]:
        """The losses for each of ``truths``, and the last hidden layer (N, K, C) for ``embed``.

        All boxes share one pass through the box head.
        """
        pooled, drawn = [], []
        for span, truth in common.spans(truths):
            drawn.append(self._draw(proposals.images(span), truth))
            pooled.append(self._pool([level[span] for level in levels], drawn[-1][0]))
        if embed is not None:
            pooled.append(self._pool(levels, embed.xyxy))
        with common.hidden_layer(self) as hidden:
            outputs = self._classify(torch.cat(pooled))
        counts = [len(part) for part in pooled]
        logits, deltas = (output.split(counts) for output in outputs)
        losses = list(map(self._loss, drawn, truths, logits, deltas))
        if embed is None:
            return losses, None
        return losses, hidden[0][-counts[-1] :].unflatten(0, embed.labels.shape)

    def detect(self, levels: Levels, sizes: Tensor, proposals: Boxes) -> Boxes:
        """Each image's detections, best first, in pixels of the network's input."""
        images, count = proposals.labels.shape
        classes = self.bbox_head.num_classes
        logits, deltas = self._classify(self._pool(levels, proposals.xyxy))
        scores = logits.softmax(dim=-1)[:, :-1].reshape(images, count, classes)
        xyxy = self.coder.decode(proposals.xyxy[:, :, None], deltas.view(images, count, -1, 4))
        xyxy = clip(xyxy.expand(-1, -1, classes, -1).flatten(1, 2), sizes)
        found = (scores > self.test_cfg["score_thr"]) & (proposals.labels >= 0)[..., None]
        labels = torch.where(found, torch.arange(classes, device=found.device), EMPTY)
        return self.nms(
            Boxes(xyxy, labels.flatten(1), scores.flatten(1)),
            self.test_cfg["nms"]["iou_threshold"],
            self.test_cfg["max_per_img"],
        )

    def _pool(self, levels: Levels, xyxy: Tensor) -> Tensor:
        extractor = self.bbox_roi_extractor
        layer = extractor.roi_layers[0]
        return pyramid_roi_align(
            levels,
            xyxy,
            extractor.featmap_strides,
            layer.output_size[0],
            layer.sampling_ratio,
            extractor.finest_scale,
        )

    def _classify(self, pooled: Tensor) -> tuple[Tensor, Tensor]:
        logits, deltas = self.bbox_head(
            self.shared_head(pooled) if self.with_shared_head else pooled
        )
        return logits.float(), deltas.float()

    def _draw(self, proposals: Boxes, truth: Boxes) -> tuple[Tensor, Matches]:
        """The training RoIs (N, R, 4) and their matches."""
        rule, sampler, xyxy = (
            common.match_rule(self.bbox_assigner),
            self.bbox_sampler,
            proposals.xyxy,
        )
        matches = matching.match(xyxy, proposals.labels >= 0, truth, rule)
        if sampler.add_gt_as_proposals:
            real = truth.labels >= 0
            slots = torch.arange(real.shape[1], device=real.device).expand_as(real)
            own = Matches(slots, real, torch.zeros_like(real))
            matches = Matches(*(torch.cat(pair, dim=1) for pair in zip(own, matches)))
            xyxy = torch.cat([truth.xyxy, xyxy], dim=1)
        index, drawn = matching.sample(matches, sampler.num, sampler.pos_fraction)
        return take(xyxy, index), drawn

    def _loss(
        self, draw: tuple[Tensor, Matches], truth: Boxes, logits: Tensor, deltas: Tensor
    ) -> Losses:
        head, (rois, drawn) = self.bbox_head, draw
        positive, counted = drawn.positive.flatten(), (drawn.positive | drawn.negative).flatten()
        labels = torch.where(positive, take(truth.labels, drawn.slot).flatten(), head.num_classes)
        wanted = self.coder.encode(rois, take(truth.xyxy, drawn.slot)).flatten(0, 1)
        deltas = deltas.view(len(deltas), -1, 4)
        deltas = take(deltas, labels.clamp(max=deltas.shape[1] - 1)[:, None])[:, 0]
        count = counted.sum().clamp(min=1)
        for_class, for_box = common.loss_weights(drawn, truth)
        return {
            "loss_cls": common.weighted_sum(head.loss_cls, logits, labels, for_class) / count,
            "acc": 100 * ((logits.argmax(dim=1) == labels) & counted).sum() / count,
            "loss_bbox": common.weighted_sum(head.loss_bbox, deltas, wanted, for_box) / count,
        }
