"""Any MMDetection detector, held as it is, with the parts that adapt it."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from mmdet.models.losses import CrossEntropyLoss
from mmdet.registry import MODELS
from mmengine import ConfigDict
from mmengine.model import revert_sync_batchnorm
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from mmillume.errors import UserError
from mmillume.models.alignment import Verdict
from mmillume.models.base_detector import AdaptiveDetector
from mmillume.models.batch import Batch
from mmillume.models.class_rows import Rows, with_classes
from mmillume.models.families import Frames, family_of
from mmillume.models.layouts import stride_of
from mmillume.ops.boxes import Boxes, area, clip, valid_pixels
from mmillume.ops.roi_align import roi_align

_PROBE = 256  # the side of the image that shows the levels' strides and widths
_INSTANCE_STRIDE, _INSTANCE_CELLS = 16, 2  # instance features: 2×2 cells of the nearest level


@MODELS.register_module()
class UDAStockDetector(AdaptiveDetector):
    """Adapts a stock detector of any of the ``FAMILIES``.

    Args:
        classes: The class names. They size the detector's heads, but for a mask head.
        detector: The stock model's config, without its data preprocessor.
        neck: A ``SAFMNeck`` without an FPN; the detector keeps its own neck.
        detector_classes: The classes that ``detector`` is written for, if their names are known.
        train_norm: Whether batch normalisation learns its statistics. Mixed domains, masks and
            padding enter them then, so it is for heads that start from random weights.
        test_padding: The ``size`` (width, height; None for a square) and the grey ``value`` that
            the detector's own test pipeline pads images with.
        adaptation: The arguments of ``AdaptiveModel.set_up``.
    """

    def __init__(
        self,
        classes: Sequence[str],
        detector: dict,
        neck: dict,
        data_preprocessor: dict,
        detector_classes: Sequence[str] | None = None,
        train_norm: bool = False,
        test_padding: dict | None = None,
        **adaptation: Any,
    ) -> None:
        if not classes or isinstance(classes, str):
            raise UserError("Set model.classes to the class names, for example ('car', 'person').")
        super().__init__(data_preprocessor=data_preprocessor)
        self.settings, self.detector_classes = ConfigDict(copy.deepcopy(detector)), detector_classes
        self.train_norm, self.test_padding = train_norm, test_padding
        if (kind := MODELS.get(detector["type"])) is None:
            raise UserError(f"No detector {detector['type']} is registered: see custom_imports.")
        family = family_of(kind)
        self.detector = self.build_stock(len(classes))
        self.family = family(self.detector)
        self.neck = MODELS.build(neck)
        with torch.no_grad():
            self.detector.eval()
            levels = self.detector.extract_feat(torch.zeros(1, 3, _PROBE, _PROBE))
        self.strides = [stride_of(_PROBE, level.shape[3]) for level in levels]
        self._level = min(range(len(levels)), key=lambda i: abs(self.strides[i] - _INSTANCE_STRIDE))
        self.set_up(classes, levels[self._level].shape[1] * _INSTANCE_CELLS**2, **adaptation)
        self.train()

    def build_stock(self, count: int, **changes: Any) -> Any:
        """A new stock detector for ``count`` classes. The training step shares its statistics."""
        settings = with_classes(self.settings, count)
        settings.update(changes)
        return revert_sync_batchnorm(MODELS.build(settings))

    @property
    def backbone(self) -> nn.Module:  # type: ignore[override]
        return self.detector.backbone

    @property
    def finest_stride(self) -> int:
        return min(self.strides)

    @property
    def smallest_anchor(self) -> float:
        anchors = getattr(self.family.anchors, "base_anchors", None)
        if anchors is None or len(anchors[0]) == 1:  # one a cell is only a point to regress from
            return 0.0
        return min(float(area(level).min().sqrt()) for level in anchors)

    @property
    def test_settings(self) -> dict:
        return self.family.test_settings

    @property
    def softmax_scores(self) -> bool:
        loss = getattr(self.family.head, "loss_cls", None)
        return isinstance(loss, CrossEntropyLoss) and not loss.use_sigmoid

    def class_layers(self, count: int) -> nn.Module:
        return nn.ModuleDict({"detector": self.build_stock(count, backbone={"type": nn.Identity})})

    def class_rows(self) -> dict[str, Rows]:
        return self.family.class_rows(super().class_rows())

    def skip_pretrained(self) -> None:
        super().skip_pretrained()
        for module in self.detector.modules():
            start = getattr(module, "init_cfg", None)
            if isinstance(start, dict) and start.get("type") == "Pretrained":
                module.init_cfg = None
            if getattr(module, "pretrained", None):
                module.pretrained = None

    def train(self, mode: bool = True) -> "UDAStockDetector":
        super().train(mode)
        for module in () if self.train_norm else self.modules():
            if isinstance(module, _BatchNorm):
                module.eval()
        return self

    def head_problem(self) -> str | None:
        return f"{type(self.detector).__name__} has stock heads"

    def features(
        self, images: Tensor, sizes: Tensor, strength: Tensor | None = None
    ) -> tuple[tuple[Tensor, ...], list[Verdict]]:
        images = images.contiguous(memory_format=self.speed.memory_format)
        return self.neck(self.backbone, images, sizes, strength, self.detector.extract_feat)

    def head_losses(
        self, levels: Sequence[Tensor], batch: Batch, truths: Sequence[Boxes], aligned: int
    ) -> tuple[list[dict[str, Tensor]], Tensor | None, Tensor | None]:
        frames = self._frames(batch.images, batch.sizes)
        sets, likeliest = self.family.losses(levels, frames, truths, propose=aligned > 0)
        if not aligned or likeliest is None:
            return sets, None, None
        top = likeliest.first(aligned)
        return sets, self.embed(levels, batch.sizes, top), top.labels >= 0

    def detect(self, images: Tensor, sizes: Tensor, fixed_shapes: bool = True) -> Boxes:
        return self.family.detect(self.features(images, sizes)[0], self._frames(images, sizes))

    def infer(self, images: Tensor, sizes: Tensor) -> Boxes:
        if self.test_padding is None:
            return super().infer(images, sizes)
        settings, wanted = self.data_preprocessor, self.test_padding["size"]
        least = sizes.amax(1, keepdim=True) if wanted is None else sizes.new_tensor(wanted[::-1])
        padded = torch.maximum(sizes, least)
        height, width = (padded + -padded % settings.pad_size_divisor).amax(dim=0).tolist()
        images = F.pad(images, (0, width - images.shape[3], 0, height - images.shape[2]))
        border = valid_pixels(padded, (height, width)) & ~valid_pixels(sizes, (height, width))
        grey = (self.test_padding["value"] - settings.mean) / settings.std
        return super().infer(torch.where(border[:, None], grey, images), padded)

    def embed(self, levels: Sequence[Tensor], sizes: Tensor, boxes: Boxes) -> Tensor:
        level, stride = levels[self._level], self.strides[self._level]
        pooled = roi_align(level, clip(boxes.xyxy.detach(), sizes), stride, _INSTANCE_CELLS, 2)
        return pooled.flatten(1).unflatten(0, boxes.labels.shape)

    def _frames(self, images: Tensor, sizes: Tensor) -> Frames:
        return Frames(sizes, self.data_preprocessor.pad_size_divisor, images.shape[2:])

    def _forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.detector._forward(*args, **kwargs)
