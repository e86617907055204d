"""A COCO detector as a second labeller of the target, for the classes that COCO has."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from mmdet.structures import DetDataSample
from torch import Tensor, nn
from torchvision.ops import box_convert

from mmillume.errors import UserError
from mmillume.models import AdaptiveModel
from mmillume.models.coco_detr import COCO_CLASSES, COCO_DETR, coco_detr
from mmillume.models.speed import Speed
from mmillume.ops.boxes import EMPTY, Boxes, clip, same_object, take
from mmillume.ops.nms import nms
from mmillume.recipe.calibration import Calibration
from mmillume.recipe.once import Once

SOURCE_IMAGES = 100  # that it learns from
_LEAST_SCORE, _SURE = 0.02, 0.5
_SAME = 0.5  # the IoU from which two boxes of a class are one object


class CocoDetector(nn.Module):
    """COCO's DETR, in terms of the model's ``own`` classes. The rest are ``labeller``'s keys.

    Labels differ in what a name covers: buses may count as trucks. So ``learn`` also gives a class
    those of COCO's that are mostly found on its objects.

    Args:
        classes: Pairs of one of the model's classes and COCO's name for it.
        weights: A COCO DETR's name on Hugging Face, or its ``model.safetensors``.
        side: It sees each image at the area of a square of this side.
    """

    named: Tensor  # (COCO's classes, own classes)
    found_on: Tensor  # (COCO's classes, own classes + 1) detections on each class's objects; all

    def __init__(
        self,
        own: Sequence[str],
        speed: Speed,
        device: torch.device,
        classes: Sequence[tuple[str, str]],
        weights: str = COCO_DETR,
        side: int = 608,
    ) -> None:
        super().__init__()
        named = torch.zeros(len(COCO_CLASSES), len(own), device=device)
        for name, theirs in classes:
            if name not in own or theirs not in COCO_CLASSES:
                raise UserError(
                    f"labeller.classes: {(name, theirs)} must be one of the model's classes, and "
                    "one of COCO's."
                )
            named[COCO_CLASSES.index(theirs), own.index(name)] = 1
        self.register_buffer("named", named, persistent=False)
        self.register_buffer("found_on", F.pad(torch.zeros_like(named), (0, 1)))
        try:
            detr = coco_detr(weights).to(device, memory_format=torch.channels_last)
        except UserError as error:
            raise UserError(f"labeller: {error} Or train without one: labeller = None.") from error
        self.queries: Callable[[Tensor], Tensor] = partial(_queries, detr, speed, side)
        if device.type == "cpu":
            self.queries = Once(self.queries, detr, (side, speed.uses_bf16(device)), torch.float32)

    def learn(self, images: Tensor, sizes: Tensor, truth: Boxes) -> Boxes:
        """Count what COCO's classes are found on, and return the detections."""
        scores, xyxy = self._look(images, sizes)
        on = same_object(xyxy, truth.xyxy, _SAME).float()
        kinds = truth.labels[..., None] == torch.arange(self.named.shape[1], device=on.device)
        on = F.pad((on @ kinds.float()).clamp(max=1), (0, 1), value=1)
        self.found_on += (scores > _SURE).flatten(0, 1).T.float() @ on.flatten(0, 1)
        return self._detections(scores, xyxy)

    def forward(self, images: Tensor, sizes: Tensor) -> Boxes:
        """Detections in ImageNet-normalised RGB ``images``, best first."""
        return self._detections(*self._look(images, sizes))

    def _look(self, images: Tensor, sizes: Tensor) -> tuple[Tensor, Tensor]:
        parts = zip(images, sizes.tolist())
        queries = torch.cat([self.queries(image[None, :, :h, :w]) for image, (h, w) in parts])
        xyxy = box_convert(queries[..., -4:], "cxcywh", "xyxy")
        return queries[..., :-4], clip(xyxy * sizes.flip(1).repeat(1, 2)[:, None], sizes)

    def _detections(self, scores: Tensor, xyxy: Tensor) -> Boxes:
        mostly = 2 * self.found_on[:, :-1] > self.found_on[:, -1:] + 1
        covers = torch.where(self.named.any(dim=1, keepdim=True), self.named, mostly)
        scores, index = (scores @ covers).flatten(1).topk(scores.shape[1])
        labels = torch.where(scores > _LEAST_SCORE, index % covers.shape[1], EMPTY)
        return nms(Boxes(take(xyxy, index // covers.shape[1]), labels, scores), _SAME, -1)


@torch.no_grad()
def _queries(detr: Any, speed: Speed, side: int, image: Tensor) -> Tensor:
    """Each query's scores for COCO's classes, then its box in shares of the one image."""
    zoom = side / image.shape[2:].numel() ** 0.5
    shape = [max(1, round(zoom * length)) for length in image.shape[2:]]
    image = F.interpolate(image, shape, mode="bilinear", antialias=zoom < 1)
    with speed.autocast(image.device):  # the transformer's boxes would lose pixels
        levels = detr.backbone(image.contiguous(memory_format=torch.channels_last))
    sample = DetDataSample(metainfo={"img_shape": shape, "batch_input_shape": shape})
    outputs = detr.forward_transformer(detr.neck([x.float() for x in levels]), [sample])
    logits, boxes = detr.bbox_head(outputs["hidden_states"][-1:])
    return torch.cat([logits[0].softmax(dim=2)[..., :-1], boxes[0]], dim=2)


class Labeller(nn.Module):
    """The config's ``labeller``, whose ``settings`` are ``CocoDetector``'s.

    DETR has seen far more scenes than any source, so it finds objects that the teacher misses. It
    is trusted only as far as it is right on the first source images after the burn-in.
    """

    def __init__(self, model: AdaptiveModel, **settings: Any) -> None:
        super().__init__()
        self.detect = CocoDetector(model.classes, model.speed, model.class_names.device, **settings)
        self.calibration = Calibration(len(model.classes), trust=0)

    def forward(self, images: Tensor, sizes: Tensor, truth: Boxes) -> Boxes:
        """Detections in those of ``images`` that follow ``truth``'s, with chances for scores."""
        count = len(truth.labels)
        if self.calibration.images < SOURCE_IMAGES:
            self.calibration.learn(self.detect.learn(images[:count], sizes[:count], truth), truth)
        return self.calibration(self.detect(images[count:], sizes[count:]))


def merge(found: Boxes, hints: Boxes) -> Boxes:
    """Join two detectors' boxes. An object that both find is likelier than either says."""
    alike = (found.labels[..., None] == hints.labels[:, None]) & (found.labels >= 0)[..., None]
    alike = alike & same_object(found.xyxy, hints.xyxy, _SAME)
    support, partner = torch.where(alike, hints.scores[:, None], 0).max(dim=2)
    share = support / (support + found.scores).clamp(min=1e-6)
    xyxy = found.xyxy.lerp(take(hints.xyxy, partner), share[..., None])
    joined = Boxes(xyxy, found.labels, 1 - (1 - found.scores) * (1 - support))
    both = Boxes(*(torch.cat(fields, dim=1) for fields in zip(joined, hints)))
    return nms(both, _SAME, max(found.labels.shape[1], hints.labels.shape[1]))
