"""A COCO detector as a second labeller of the target, for the classes that COCO has."""

from collections.abc import Callable, Sequence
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

_CALIBRATION_IMAGES = 100
_LEAST_SCORE = 0.02
_SAME = 0.5  # the IoU from which two boxes of a class are one object


class CocoDetector:
    """COCO's DETR, in terms of the model's ``own`` classes. The rest are ``labeller``'s keys.

    Args:
        classes: Pairs of one of the model's classes and the COCO classes that it covers.
        weights: A COCO DETR's name on Hugging Face, or its ``model.safetensors``.
        side: It sees each image at the area of a square of this side.
    """

    def __init__(
        self,
        own: Sequence[str],
        speed: Speed,
        device: torch.device,
        classes: Sequence[tuple[str, Sequence[str]]],
        weights: str = COCO_DETR,
        side: int = 608,
    ) -> None:
        self.speed, self.side = speed, side
        self.covers = torch.zeros(len(COCO_CLASSES), len(own), device=device)
        for name, theirs in dict(classes).items():
            if name not in own or not set(theirs) <= set(COCO_CLASSES):
                raise UserError(
                    f"labeller.classes: {(name, theirs)} must be one of the model's classes, and a "
                    "list of COCO's."
                )
            self.covers[list(map(COCO_CLASSES.index, theirs)), own.index(name)] = 1
        try:
            self.detr = coco_detr(weights).to(device, memory_format=torch.channels_last)
        except UserError as error:
            raise UserError(f"labeller: {error} Or train without one: labeller = None.") from error
        self.queries: Callable[[Tensor], Tensor] = self._queries
        if device.type == "cpu":
            settings = side, speed.uses_bf16(device)
            self.queries = Once(self._queries, self.detr, settings, torch.float32)

    def __call__(self, images: Tensor, sizes: Tensor) -> Boxes:
        """Detections in ImageNet-normalised RGB ``images``, best first."""
        parts = zip(images, sizes.tolist())
        queries = torch.cat([self.queries(image[None, :, :h, :w]) for image, (h, w) in parts])
        scores = queries[..., :-4] @ self.covers
        scores, index = scores.flatten(1).topk(queries.shape[1])
        boxes = take(queries[..., -4:], index // self.covers.shape[1])
        xyxy = box_convert(boxes, "cxcywh", "xyxy") * sizes.flip(1).repeat(1, 2)[:, None]
        labels = torch.where(scores > _LEAST_SCORE, index % self.covers.shape[1], EMPTY)
        return nms(Boxes(clip(xyxy, sizes), labels, scores), _SAME, -1)

    @torch.no_grad()
    def _queries(self, image: Tensor) -> Tensor:
        """Each query's scores for COCO's classes, then its box in shares of the one image."""
        detr, zoom = self.detr, self.side / image.shape[2:].numel() ** 0.5
        shape = [max(1, round(zoom * length)) for length in image.shape[2:]]
        image = F.interpolate(image, shape, mode="bilinear", antialias=zoom < 1)
        with self.speed.autocast(image.device):  # the transformer's boxes would lose pixels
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
        if self.calibration.images < _CALIBRATION_IMAGES:
            self.calibration.learn(self.detect(images[:count], sizes[:count]), truth)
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
