"""The detector's inference on one image, in operators that ONNX has.

``UDADetector.detect`` keeps shapes fixed and picks its kernels by the input's size, and a trace
would freeze those choices. Here the same layers run with nothing decided by size in Python, so one
trace holds for any image. ``onnx_model.check_match`` compares the two at every export.
"""

import copy
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
import torchvision
from torch import Tensor, nn

from mmillume.compat.old_torch import rms_norm
from mmillume.models import UDADetector
from mmillume.ops.boxes import area, clip


def _halve(maps: Tensor) -> Tensor:
    """Max-pool 2×2, keeping a last odd row or column. torch 2.1 cannot export ``ceil_mode``."""
    return F.max_pool2d(F.pad(maps, [0, 1, 0, 1], value=float("-inf")), [2, 2], [2, 2])


def attend_in_blocks(query: Tensor, key_value: Tensor, max_keys: int) -> Tensor:
    """Attention (Q, V) of ``query`` (Q, D) to the pooled ``key_value`` (1, D + V, H, W).

    It is scripted, so both loops stay loops. The second bounds the attention matrix to 32 MB.
    """
    pooled = _halve(key_value)
    while pooled.size(2) * pooled.size(3) > max_keys:
        pooled = _halve(pooled)
    cells = pooled.reshape(pooled.size(1), -1)
    key, value = cells[: query.size(1)], cells[query.size(1) :].transpose(0, 1)
    rows = 8388608 // cells.size(1)
    blocks = []
    for block in range((query.size(0) + rows - 1) // rows):
        blocks.append((query[block * rows : (block + 1) * rows] @ key).softmax(1) @ value)
    return torch.cat(blocks)


class PortableAttention(nn.Module):
    """``SelfAttention`` for one image, with the same weights."""

    def __init__(self, attention: Any) -> None:
        super().__init__()
        self.layers = attention
        self.attend = torch.jit.script(attend_in_blocks)

    def forward(self, pixels: Tensor, valid: Tensor) -> Tensor:
        layers, normalised = self.layers, rms_norm(pixels, eps=1e-6)
        rows, columns = valid[0, :, 0].long().sum(), valid[0, 0].long().sum()
        key_value = layers.key_value(normalised[:, :rows, :columns]).permute(0, 3, 1, 2)
        query = layers.query(normalised).flatten(0, 2) * layers.widths[0] ** -0.5
        return layers.output(self.attend(query, key_value, layers.max_keys)).reshape_as(pixels)


class PortableDetector(nn.Module):
    """Maps uint8 BGR (H, W, 3) to boxes (N, 4), labels (N,) and scores (N,), best first."""

    score_threshold: Tensor

    def __init__(self, model: UDADetector) -> None:
        super().__init__()
        # A buffer keeps its name in the ONNX file, where it can be overridden.
        threshold = torch.tensor([float(model.roi_head.test_cfg["score_thr"])])
        self.register_buffer("score_threshold", threshold)
        self.model = copy.deepcopy(model).cpu().eval()
        for block in self.model.neck.blocks:
            if block.attention is not None:
                block.attention = PortableAttention(block.attention)

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        sizes = torch._shape_as_tensor(image)[None, :2]
        settings = self.model.data_preprocessor
        pixels = image.float().permute(2, 0, 1)[None]
        pixels = pixels.flip(1) if settings._channel_conversion else pixels
        divisor = settings.pad_size_divisor
        bottom, right = ((divisor - n % divisor) % divisor for n in image.shape[:2])
        images = F.pad((pixels - settings.mean) / settings.std, (0, right, 0, bottom))
        levels, _ = self.model.features(images, sizes)
        return self._classify(levels, self._propose(levels, sizes), sizes)

    def _propose(self, levels: Sequence[Tensor], sizes: Tensor) -> Tensor:
        head, parts = self.model.rpn_head, []
        settings = head.test_cfg
        for level, (logits, deltas) in enumerate(zip(*head(levels))):
            anchors = head._anchors(level, logits.shape[2:])[0]
            logits, deltas = (maps.permute(0, 2, 3, 1) for maps in (logits, deltas))
            scores, index = _best(logits.reshape(-1), settings.get("nms_pre", -1))
            xyxy = head.coder.decode(anchors[index], deltas.reshape(-1, 4)[index])
            parts.append((xyxy, torch.full_like(index, level), scores.sigmoid()))
        xyxy, groups, scores = (torch.cat(field) for field in zip(*parts))
        xyxy = clip(xyxy[None], sizes)[0]
        large = (xyxy[:, 2:] - xyxy[:, :2]).amin(1) > settings.get("min_bbox_size", -1)
        return _suppress(xyxy, groups, scores, large, settings)[0]

    def _classify(
        self, levels: Sequence[Tensor], proposals: Tensor, sizes: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        head, classes = self.model.roi_head, len(self.model.classes)
        # One spare box, dropped below, since ONNX cannot reshape an empty set of them.
        proposals = torch.cat([proposals, proposals.new_zeros(1, 4)])
        logits, deltas = head._classify(self._pool(levels, proposals))
        xyxy = head.coder.decode(proposals[:, None], deltas.reshape(deltas.shape[0], -1, 4))
        xyxy = clip(xyxy.expand(-1, classes, -1).reshape(1, -1, 4), sizes)[0, :-classes]
        scores = logits.softmax(1)[:, :-1].reshape(-1)[:-classes]
        labels = torch.arange(scores.shape[0]) % classes
        return _suppress(xyxy, labels, scores, scores > self.score_threshold, head.test_cfg)

    def _pool(self, levels: Sequence[Tensor], xyxy: Tensor) -> Tensor:
        extractor = self.model.roi_head.bbox_roi_extractor
        layer, strides = extractor.roi_layers[0], extractor.featmap_strides
        rois = torch.cat([torch.zeros_like(xyxy[:, :1]), xyxy], dim=1)
        level = torch.log2(area(xyxy).sqrt() / extractor.finest_scale + 1e-6).floor()
        level = level.clamp(0, len(strides) - 1)
        members = [(level == index).nonzero()[:, 0] for index in range(len(strides))]
        pooled = [
            torchvision.ops.roi_align(
                features, rois[own], layer.output_size, 1 / stride, layer.sampling_ratio, True
            )
            for features, stride, own in zip(levels, strides, members)
        ]
        return torch.cat(pooled)[torch.cat(members).argsort()]


def _best(scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Sort ``scores`` (P,), and keep ``count`` if that is positive. ONNX's sort is stable."""
    scores, index = scores.sort(descending=True)
    return (scores[:count], index[:count]) if count > 0 else (scores, index)


def _suppress(
    xyxy: Tensor, labels: Tensor, scores: Tensor, wanted: Tensor, settings: dict
) -> tuple[Tensor, Tensor, Tensor]:
    """NMS within each label, among the ``wanted`` of these boxes (P, 4)."""
    index = wanted.nonzero()[:, 0]
    # Boxes of different labels are moved apart, by a length that none exceeds.
    apart = xyxy + (labels * (torch.cat([xyxy.reshape(-1), torch.zeros(1)]).max() + 1))[:, None]
    kept = torchvision.ops.nms(apart[index], scores[index], settings["nms"]["iou_threshold"])
    index = index[kept[: settings["max_per_img"]] if settings["max_per_img"] >= 0 else kept]
    return xyxy[index], labels[index], scores[index]
