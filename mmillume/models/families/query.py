"""DETR, Deformable DETR, DINO and their kin: a transformer whose queries are matched to objects.

The transformer runs in float32, as bf16 holds a box's place to only 1/256 of the image. Its
feed-forward layers, which are most of its work and hold no place, may use bf16.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from mmcv.cnn.bricks.transformer import FFN
from mmdet.models.dense_heads import DeformableDETRHead
from mmdet.models.detectors import DetectionTransformer
from mmdet.structures import DetDataSample
from mmdet.structures.bbox import bbox_cxcywh_to_xyxy, bbox_overlaps
from mmengine.structures import InstanceData
from torch import Tensor

from mmillume.models.batch import from_instances
from mmillume.models.class_rows import Rows
from mmillume.models.families.base import Family, Frames
from mmillume.models.heads.common import Levels, Losses, spans
from mmillume.models.stock_hooks import no_autocast, scalars, sheltered, weigh, wrapped
from mmillume.ops.boxes import Boxes


class QueryBased(Family):
    NAME, BASE = "query-based", DetectionTransformer

    def class_rows(self, found: dict[str, Rows]) -> dict[str, Rows]:
        """Two-stage Deformable DETR's last classifier gives only objectness, in its first row."""
        head = self.head
        if type(head).loss_by_feat is not DeformableDETRHead.loss_by_feat or not head.as_two_stage:
            return found
        last = f"cls_branches.{len(head.cls_branches) - 1}."
        return {key: rows._replace(named=last not in key) for key, rows in found.items()}

    def losses(
        self, levels: Levels, frames: Frames, truths: Sequence[Boxes], propose: bool
    ) -> tuple[list[Losses], Boxes | None]:
        sets, outputs, done = [], [], 0
        with (
            self._precision(levels[0]),
            self.head.register_forward_hook(lambda _, inputs, output: outputs.append(output)),
        ):
            for span, truth in spans(truths):  # apart, as a denoising decoder reads the labels
                samples, done = frames.samples(span, truth), span.stop
                sets.append(self._loss(self._transform(levels, span, samples), samples))
            if not propose:
                return sets, None
            with torch.no_grad():
                if done < len(frames.sizes):
                    samples = frames.samples(rest := slice(done, None))
                    inputs = self._transform(levels, rest, samples)
                    self.head(*(inputs[k] for k in ("hidden_states", "references") if k in inputs))
                queries = slice(-self.detector.num_queries, None)  # denoising ones come first
                last = (torch.cat([x[-1:, :, queries] for x in kind], 1) for kind in zip(*outputs))
                metas = [sample.metainfo for sample in frames.samples()]
                return sets, from_instances(self.head.predict_by_feat(*last, metas, rescale=False))

    def detect(self, levels: Levels, frames: Frames) -> Boxes:
        samples = frames.samples()
        with self._precision(levels[0]):
            inputs = self._transform(levels, slice(None), samples)
            found = self.head.predict(**inputs, batch_data_samples=samples, rescale=False)
        return from_instances(found)

    @contextmanager
    def _precision(self, like: Tensor) -> Iterator[None]:
        autocasts = torch.is_autocast_enabled(like.device.type)
        parts = (self.detector.encoder, self.detector.decoder) if autocasts else ()
        with ExitStack() as hooks, no_autocast(like):
            for layer in {m for part in parts for m in part.modules() if isinstance(m, FFN)}:
                hooks.enter_context(wrapped(layer.layers, "forward", _in_bf16))
            yield

    def _transform(self, levels: Levels, span: slice, samples: list[DetDataSample]) -> dict:
        features = [level[span].float().contiguous() for level in levels]
        return self.detector.forward_transformer(features, samples)

    def _loss(self, inputs: dict, samples: list[DetDataSample]) -> Losses:
        for sample in samples:  # the metas are all that reaches the targets of each image
            sample.set_metainfo({"regions": sample.ignored_instances})
        with ExitStack() as hooks:
            hooks.enter_context(wrapped(self.head, "_get_targets_single", _matched_targets))
            if hasattr(self.head, "_get_dn_targets_single"):
                hooks.enter_context(wrapped(self.head, "_get_dn_targets_single", _noised_targets))
            return scalars(self.head.loss(**inputs, batch_data_samples=samples))


def _in_bf16(forward: Callable[[Tensor], Tensor], tokens: Tensor) -> Tensor:
    with torch.autocast(tokens.device.type, torch.bfloat16):
        return forward(tokens).float()


def _matched_targets(
    find: Any, scores: Tensor, boxes: Tensor, truth: InstanceData, meta: dict
) -> Any:
    targets = _weighted(find(scores, boxes, truth, meta), truth, meta)
    xyxy, unmatched = _in_pixels(boxes.detach(), meta), targets[5]
    spared = sheltered(xyxy, meta["regions"])
    if len(truth) and spared.any():  # with no NMS, a second box on an object must stay background
        best = [bbox_overlaps(xyxy, part.bboxes).amax(dim=1) for part in (truth, meta["regions"])]
        spared &= best[0] <= best[1].clamp(min=0.5)
    targets[1][unmatched[spared[unmatched]]] = 0
    return targets


def _noised_targets(find: Any, truth: InstanceData, meta: dict, **options: Any) -> Any:
    return _weighted(find(truth, meta, **options), truth, meta)


def _weighted(targets: Any, truth: InstanceData, meta: dict) -> Any:
    """Give each positive query the weight of the object whose box is its target."""
    if len(positive := targets[4]):
        overlaps = bbox_overlaps(_in_pixels(targets[2][positive], meta), truth.bboxes)
        weigh(targets, positive, truth.weights[overlaps.argmax(dim=1)])
    return targets


def _in_pixels(boxes: Tensor, meta: dict) -> Tensor:
    return bbox_cxcywh_to_xyxy(boxes) * boxes.new_tensor(meta["img_shape"][::-1] * 2)
