"""A frozen COCO detector that works beside ours, for the classes that COCO has."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmillume.errors import UserError
from mmillume.models.calibration import Calibration
from mmillume.models.coco_detr import COCO_CLASSES, COCO_DETR, build_detr, convert_detr
from mmillume.models.pretrained import read_weights
from mmillume.models.stock_hooks import no_autocast
from mmillume.ops.boxes import EMPTY, Boxes, class_members, same_object, take
from mmillume.ops.nms import nms

SOURCE_IMAGES = 100  # that it learns from
_LEAST_SCORE, _SURE = 0.02, 0.5
_SAME = 0.5  # the IoU from which two boxes of a class are one object
_POWER = 3  # a box head trains on a surplus of objects; its score to this power is about a chance
_TRUST = 0.5  # in that chance, where the partner has a say: alone, the model then makes no label
_LEAST_FOUND = 0.15  # of the source's objects; a partner that finds fewer is not worth its time


class Partner(nn.Module):
    """``model.partner``: COCO's DETR, in terms of the model's ``own`` classes.

    It has seen far more scenes than any source, so it finds objects that the model misses. It is
    trusted only as far as it is right on the first source images of a run. Those also show what
    else a class covers: buses may count as trucks. Images are ImageNet-normalised RGB.

    Args:
        classes: Pairs of one of the model's classes and COCO's name for it.
        pretrained_weights: A COCO DETR's name on Hugging Face, or its ``model.safetensors``.
        side: Smaller images are enlarged for it, to the area of a square of this side.
        teaches: Whether its detections join the teacher's, as labels of the target.
        detects: Whether they join the model's own. If not, an export leaves it out.
    """

    FROZEN = True  # a weight average shares it
    imagenet_names: ClassVar[dict] = {}
    nms = staticmethod(nms)  # an export replaces it
    named: Tensor  # (COCO's classes, own classes)
    found_on: Tensor  # (COCO's classes, own classes + 1) detections on each class's objects; all
    seen: Tensor  # the images that it has learnt from, and their objects

    def __init__(
        self,
        own: Sequence[str],
        classes: Sequence[tuple[str, str]],
        pretrained_weights: str = COCO_DETR,
        side: int = 608,
        teaches: bool = True,
        detects: bool = True,
    ) -> None:
        super().__init__()
        self.pretrained_weights, self.side = pretrained_weights, side
        self.teaches, self.detects = teaches, detects
        named = torch.zeros(len(COCO_CLASSES), len(own))
        for name, theirs in classes:
            if name not in own or theirs not in COCO_CLASSES:
                raise UserError(
                    f"model.partner.classes: {(name, theirs)} must be one of the model's classes, "
                    "and one of COCO's."
                )
            named[COCO_CLASSES.index(theirs), own.index(name)] = 1
        self.register_buffer("named", named, persistent=False)
        self.register_buffer("found_on", F.pad(torch.zeros_like(named), (0, 1)))
        self.register_buffer("seen", torch.zeros(2))
        self.calibration = Calibration(len(own), trust=0)
        self.detr = build_detr().requires_grad_(False).eval()
        self.recall: Callable[[Tensor], Tensor] | None = None  # a cache's stand-in for ``queries``

    def load_own_weights(self) -> None:
        key = "model.partner.pretrained_weights"
        try:
            self.detr.load_state_dict(convert_detr(read_weights(self.pretrained_weights, key)))
        except (KeyError, IndexError, RuntimeError) as error:
            raise UserError(f"{key}: {self.pretrained_weights} is not {COCO_DETR}.") from error

    def train(self, mode: bool = True) -> "Partner":
        return super().train(False)

    def statistics(self) -> list[Tensor]:
        """All that ``learn`` changes."""
        return [self.found_on, self.seen, *self.calibration.state_dict().values()]

    @property
    def learning(self) -> bool:
        return bool(self.seen[0] < SOURCE_IMAGES)

    @property
    def useful(self) -> bool:
        """Whether it finds enough of the source's objects. If not, it is never run again."""
        return bool(self.calibration.likely_hits() > _LEAST_FOUND * self.seen[1])

    def learn(self, images: Tensor, sizes: Tensor, truth: Boxes) -> None:
        """Count what COCO's classes are found on, and how often a detection is right."""
        queries = self.look(images, sizes)
        scores, xyxy = queries[..., :-4], queries[..., -4:]
        kinds = class_members(truth.labels, self.named.shape[1]).T.unflatten(0, truth.labels.shape)
        on = F.pad(
            (same_object(xyxy, truth.xyxy, _SAME).float() @ kinds).clamp(max=1), (0, 1), value=1
        )
        self.found_on += (scores > _SURE).flatten(0, 1).T.float() @ on.flatten(0, 1)
        self.seen[0] += len(images)
        self.seen[1] += kinds.sum()
        self.calibration.learn(self._as_own(queries), truth)

    def forward(self, images: Tensor, sizes: Tensor) -> Boxes:
        """Its detections in padded ``images``, with their chances of being right for scores."""
        return self.read(self.look(images, sizes))

    def look(self, images: Tensor, sizes: Tensor) -> Tensor:
        """``queries`` for each of the padded ``images``: the part that no graph could replay."""
        look, parts = self.recall or self.queries, zip(images, sizes.tolist())
        return torch.cat([look(image[None, :, :h, :w]) for image, (h, w) in parts])

    def read(self, queries: Tensor) -> Boxes:
        """The rest of ``forward``."""
        return self.calibration(self._as_own(queries))

    def join(self, found: Boxes, hints: Boxes, limit: int) -> Boxes:
        """The best of ``found`` and of its own ``hints``. What both show is likelier.

        Scores are on ``found``'s scale, and stay as they are for a class that COCO lacks.
        """
        alike = (found.labels[..., None] == hints.labels[:, None]) & (found.labels >= 0)[..., None]
        alike = alike & same_object(found.xyxy, hints.xyxy, _SAME)
        support, other = (alike * hints.scores[:, None]).max(dim=2)
        trust = 1 - (1 - _TRUST) * self.named.amax(dim=0)
        chance = trust[found.labels.clamp(min=0)] * found.scores**_POWER
        share = (support / (support + chance).clamp(min=1e-6))[..., None]
        xyxy = found.xyxy + share * (take(hints.xyxy, other) - found.xyxy)
        joined = Boxes(xyxy, found.labels, chance + support - chance * support)
        xyxy, labels, chances = (torch.cat(fields, dim=1) for fields in zip(joined, hints))
        return self.nms(Boxes(xyxy, labels, chances ** (1 / _POWER)), _SAME, limit)

    @torch.no_grad()
    def queries(self, image: Tensor) -> Tensor:
        """Each query's scores for COCO's classes, then its box in pixels of the one ``image``."""
        size = torch._shape_as_tensor(image)[2:].float()
        shape: Any = (size * (self.side / (size[0] * size[1]).sqrt()).clamp(min=1)).round().long()
        image = F.interpolate(image, [shape[0], shape[1]], mode="bilinear")
        levels = self.detr.backbone(image.contiguous(memory_format=torch.channels_last))
        with no_autocast(image):  # bf16 would move boxes by pixels
            logits, boxes = _transform(self.detr, levels[0].float())
        centre, half = boxes[..., :2], boxes[..., 2:] / 2
        xyxy = torch.cat([centre - half, centre + half], dim=2).clamp(0, 1)
        extent = torch.stack([size[1], size[0]] * 2).to(xyxy.device)
        return torch.cat([logits.softmax(dim=2)[..., :-1], xyxy * extent], dim=2)

    def _as_own(self, queries: Tensor) -> Boxes:
        """The detections, best first, that ``queries`` amount to."""
        scores, xyxy = queries[..., :-4], queries[..., -4:]
        mostly = (2 * self.found_on[:, :-1] > self.found_on[:, -1:] + 1).float()
        covers = torch.where(self.named.sum(dim=1, keepdim=True) > 0, self.named, mostly)
        with no_autocast(scores):
            scores, index = (scores @ covers).flatten(1).topk(self.detr.num_queries)
        labels = torch.where(scores > _LEAST_SCORE, index % covers.shape[1], EMPTY)
        return self.nms(Boxes(take(xyxy, index // covers.shape[1]), labels, scores), _SAME, -1)


def _transform(detr: Any, features: Tensor) -> tuple[Tensor, Tensor]:
    """MMDetection's DETR from its backbone's output on, for images without padding."""
    (features,) = detr.neck([features])
    places = detr.positional_encoding(None, input=features)
    memory, places = (x.flatten(2).transpose(1, 2) for x in (features, places))
    for layer in detr.encoder.layers:
        memory = layer.norms[0](
            memory + _attend(layer.self_attn, memory + places, memory + places, memory)
        )
        memory = layer.norms[1](layer.ffn(memory))
    asked = detr.query_embedding.weight[None]
    hidden = torch.zeros_like(asked)
    for layer in detr.decoder.layers:
        hidden = layer.norms[0](
            hidden + _attend(layer.self_attn, hidden + asked, hidden + asked, hidden)
        )
        hidden = layer.norms[1](
            hidden + _attend(layer.cross_attn, hidden + asked, memory + places, memory)
        )
        hidden = layer.norms[2](layer.ffn(hidden))
    return detr.bbox_head(detr.decoder.post_norm(hidden))


def _attend(wrapper: Any, *inputs: Tensor) -> Tensor:
    """``nn.MultiheadAttention`` for one image. A trace of torch's own would fix the lengths."""
    own = wrapper.attn
    parts = zip(inputs, own.in_proj_weight.chunk(3), own.in_proj_bias.chunk(3))
    query, key, value = (
        F.linear(*x).reshape(1, -1, own.num_heads, own.head_dim).transpose(1, 2) for x in parts
    )
    attended = F.scaled_dot_product_attention(query, key, value)
    return own.out_proj(attended.transpose(1, 2).reshape(1, -1, own.embed_dim))
