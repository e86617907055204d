"""The detector's own inference, with ONNX's operators in place of three of ours.

Our NMS, RoIAlign and attention pick their kernels by the input's size, and a trace would freeze
that choice. Their stand-ins decide nothing in Python, so one trace holds for any image.
"""

import copy
from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
import torchvision
from torch import Tensor, nn

from mmillume.models import UDADetector
from mmillume.ops.boxes import EMPTY, Boxes, area
from mmillume.ops.devices import rms_norm

_LOGITS_A_PART = 2**22  # attention takes its queries in parts, to hold about this many logits


class PortableDetector(nn.Module):
    """Maps uint8 BGR (H, W, 3) to boxes (N, 4), labels (N,) and scores (N,), best first.

    ``pixels``, the most that an image is expected to have, only sizes the attention's parts.
    """

    score_threshold: Tensor

    def __init__(self, model: UDADetector, pixels: int) -> None:
        super().__init__()
        # A buffer keeps its name in the ONNX file, where it can be overridden.
        threshold = torch.tensor([float(model.roi_head.test_cfg["score_thr"])])
        self.register_buffer("score_threshold", threshold)
        self.model = model = copy.deepcopy(model).cpu().eval()
        model.rpn_head.nms = model.roi_head.nms = _nms
        model.roi_head._pool = partial(_pool, model.roi_head.bbox_roi_extractor)
        self.partner = model.detecting_partner
        if self.partner is not None:
            self.partner.nms = _nms
        for block in model.neck.blocks:
            if block.attention is not None:
                block.attention = PortableAttention(block.attention, pixels // 4**2)

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        model, sizes = self.model, torch._shape_as_tensor(image)[None, :2]
        model.roi_head.test_cfg["score_thr"] = self.score_threshold
        divisor = model.data_preprocessor.pad_size_divisor
        bottom, right = ((divisor - n % divisor) % divisor for n in image.shape[:2])
        images = model.normalise(image.float().permute(2, 0, 1)[None], sizes)
        found = model.detect(F.pad(images, (0, right, 0, bottom)), sizes)
        if (partner := self.partner) is not None:
            queries = partner.queries(images)
            hints = partner.read(queries)
            found = partner.join(found, hints, model.test_settings["max_per_img"])
        return tuple(field[0, :-1] for field in found)


class PortableAttention(nn.Module):
    """``SelfAttention`` for one image of about ``queries`` pixels, with the same weights."""

    def __init__(self, attention: Any, queries: int) -> None:
        super().__init__()
        self.layers = attention
        self.parts = min(64, 1 + queries * min(queries // 4, attention.max_keys) // _LOGITS_A_PART)

    def forward(self, pixels: Tensor, valid: Tensor) -> Tensor:
        layers, normalised = self.layers, rms_norm(pixels, eps=1e-6)
        rows, columns = valid[0, :, 0].long().sum(), valid[0, 0].long().sum()
        cells = _pool_keys(layers.key_value(normalised[0, :rows, :columns]), layers.max_keys)
        key, value = cells[:, : layers.widths[0]].transpose(0, 1), cells[:, layers.widths[0] :]
        query = layers.query(normalised).flatten(0, 2) * layers.widths[0] ** -0.5
        ends = [query.shape[0] * part // self.parts for part in range(self.parts + 1)]
        parts = [(query[start:end] @ key).softmax(1) @ value for start, end in pairwise(ends)]
        return layers.output(torch.cat(parts)).reshape_as(pixels)


def _pool_keys(values: Tensor, max_keys: int) -> Tensor:
    """``pool_keys`` from (H, W, D) to (K, D). All windows are weighed at once, with no loop."""
    size = torch._shape_as_tensor(values)
    windows: Any = 2 ** torch.arange(1, 16)
    counts = (size[:2] + windows[:, None] - 1) // windows[:, None]
    fitting = (counts[:, 0] * counts[:, 1] > max_keys).long().sum()
    window, rows, columns = windows[fitting], counts[fitting, 0], counts[fitting, 1]
    padding = (0, 0, 0, columns * window - size[1], 0, rows * window - size[0])
    cells = F.pad(values, padding, value=-torch.inf).reshape(rows, window, columns, window, -1)
    return cells.amax(1).amax(2).reshape(rows * columns, -1)


def _pool(extractor: Any, levels: Sequence[Tensor], xyxy: Tensor) -> Tensor:
    """``pyramid_roi_align`` for one image's boxes (1, R, 4)."""
    layer, strides = extractor.roi_layers[0], extractor.featmap_strides
    rois = F.pad(xyxy[0], (1, 0))
    level = torch.log2(area(xyxy[0]).sqrt() / extractor.finest_scale + 1e-6).floor()
    level = level.clamp(0, len(strides) - 1)
    members = [(level == index).nonzero()[:, 0] for index in range(len(strides))]
    pooled = [
        torchvision.ops.roi_align(
            features, rois[own], layer.output_size, 1 / stride, layer.sampling_ratio, True
        )
        for features, stride, own in zip(levels, strides, members)
    ]
    return torch.cat(pooled)[torch.cat(members).argsort()]


def _nms(candidates: Boxes, iou_threshold: float, limit: int) -> Boxes:
    """``nms`` for one image. One ``EMPTY`` box follows the rest: ONNX cannot reshape none."""
    xyxy, labels, scores = (field[0] for field in candidates)
    index = (labels >= 0).nonzero()[:, 0]
    # Boxes of different labels are moved apart, by a length that none exceeds.
    apart = xyxy + (labels * (xyxy.max() + 1))[:, None]
    kept = torchvision.ops.nms(apart[index], scores[index], iou_threshold)
    index = index[kept[:limit] if limit >= 0 else kept]
    spare = torch.zeros(1, 4), torch.tensor([EMPTY]), torch.zeros(1)
    return Boxes(*(torch.cat([a[index], b])[None] for a, b in zip((xyxy, labels, scores), spare)))
