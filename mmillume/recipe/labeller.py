"""A COCO detector as a second labeller of the target, for the classes that COCO has."""

from collections.abc import Mapping, Sequence

import torch
import torch.nn.functional as F
from mmdet.structures import DetDataSample
from torch import Tensor, nn
from torchvision.ops import box_convert

from mmillume.errors import UserError
from mmillume.models import AdaptiveModel
from mmillume.models.coco_detr import COCO_CLASSES, COCO_DETR, coco_detr
from mmillume.ops.boxes import EMPTY, Boxes, clip, same_object, take
from mmillume.ops.nms import nms
from mmillume.recipe.calibration import Calibration
from mmillume.recipe.once import Once

_CALIBRATION_IMAGES = 100
_SAME = 0.5  # the IoU from which two boxes of a class are one object


class Labeller(nn.Module):
    """The config's ``labeller``.

    DETR has seen far more scenes than any source, so it finds objects that the teacher misses. It
    is trusted only as far as it is right on the first source images after the burn-in.

    Args:
        classes: Pairs of one of the model's classes and the COCO classes that it covers.
        weights: A COCO DETR's name on Hugging Face, or its ``model.safetensors``.
        side: It sees each image at the area of a square of this side.
    """

    covers: Tensor  # (COCO's classes, C)

    def __init__(
        self,
        model: AdaptiveModel,
        classes: Sequence[tuple[str, Sequence[str]]] | Mapping[str, Sequence[str]],
        weights: str = COCO_DETR,
        side: int = 608,
    ) -> None:
        super().__init__()
        covers = torch.zeros(len(COCO_CLASSES), len(model.classes))
        for own, theirs in dict(classes).items():
            if own not in model.classes or not set(theirs) <= set(COCO_CLASSES):
                raise UserError(
                    f"labeller.classes: {(own, theirs)} must be one of the model's classes, and a "
                    "list of COCO's."
                )
            covers[[COCO_CLASSES.index(name) for name in theirs], model.classes.index(own)] = 1
        self.register_buffer("covers", covers, persistent=False)
        self.calibration = Calibration(len(model.classes), trust=0)
        device = model.class_names.device
        try:
            detr = coco_detr(weights).to(device, memory_format=torch.channels_last)
        except UserError as error:
            raise UserError(f"labeller.{error} Or train without one: labeller = None.") from error

        @torch.no_grad()
        def queries(image: Tensor) -> Tensor:
            """Each query's class scores and its box, as shares of the image."""
            zoom = side / image.shape[2:].numel() ** 0.5
            shape = [max(1, round(zoom * length)) for length in image.shape[2:]]
            image = F.interpolate(image, shape, mode="bilinear", antialias=zoom < 1)
            with model.speed.autocast(device):
                levels = detr.backbone(image.contiguous(memory_format=torch.channels_last))
            sample = DetDataSample(metainfo={"img_shape": shape, "batch_input_shape": shape})
            outputs = detr.forward_transformer(detr.neck([x.float() for x in levels]), [sample])
            logits, boxes = detr.bbox_head(outputs["hidden_states"][-1:])
            return torch.cat([logits[0].softmax(dim=2)[..., :-1], boxes[0]], dim=2)

        settings = side, model.speed.uses_bf16(device)
        on_cpu = device.type == "cpu"
        self.queries = Once(queries, detr, settings, torch.float32) if on_cpu else queries

    def forward(self, images: Tensor, sizes: Tensor, truth: Boxes) -> Boxes:
        """Detections in the unlabelled ones of ``images``, which follow those of ``truth``.

        The images are ImageNet-normalised RGB, and the scores are chances.
        """
        count = len(truth.labels)
        if self.calibration.images < _CALIBRATION_IMAGES:
            self.calibration.learn(self._detect(images[:count], sizes[:count]), truth)
        return self.calibration(self._detect(images[count:], sizes[count:]))

    def _detect(self, images: Tensor, sizes: Tensor) -> Boxes:
        parts = zip(images, sizes.tolist())
        queries = torch.cat([self.queries(image[None, :, :h, :w]) for image, (h, w) in parts])
        scores, labels = (queries[..., :-4] @ self.covers).max(dim=2)
        xyxy = (
            box_convert(queries[..., -4:], "cxcywh", "xyxy") * sizes.flip(1).repeat(1, 2)[:, None]
        )
        found = Boxes(clip(xyxy, sizes), torch.where(scores > 0.05, labels, EMPTY), scores)
        return nms(found, _SAME, -1)


def merge(found: Boxes, hints: Boxes) -> Boxes:
    """Join two detectors' boxes. An object that both find is likelier than either says."""
    alike = (found.labels[..., None] == hints.labels[:, None]) & (found.labels >= 0)[..., None]
    alike = alike & same_object(found.xyxy, hints.xyxy, _SAME)
    support, partner = torch.where(alike, hints.scores[:, None], 0).max(dim=2)
    share = support / (support + found.scores).clamp(min=1e-6)
    xyxy = found.xyxy.lerp(take(hints.xyxy, partner), share[..., None])
    joined = Boxes(xyxy, found.labels, 1 - (1 - found.scores) * (1 - support))
    both = Boxes(*(torch.cat(fields, dim=1) for fields in zip(joined, hints)))
    return nms(both, _SAME, found.labels.shape[1])
