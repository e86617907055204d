"""RetinaNet, FCOS, ATSS, RTMDet, YOLOX and their kin: predictions at each cell of each level.

These heads share no code for their targets, and some take no weights at all. So the losses stay
the stock ones, and it is their gradient that is weighted, prior by prior.
"""

import copy
from collections.abc import Sequence
from operator import itemgetter
from typing import Any

import torch
from mmdet.models.detectors import SingleStageDetector
from mmdet.models.utils import unpack_gt_instances
from mmengine.utils import apply_to
from torch import Tensor

from mmillume.models.base_detector import is_box_loss
from mmillume.models.batch import from_instances
from mmillume.models.families.base import Family, Frames
from mmillume.models.heads.common import Levels, Losses, spans
from mmillume.models.layouts import stride_of
from mmillume.models.stock_hooks import float_outputs, no_autocast, replaced, scalars
from mmillume.ops.boxes import EMPTY, Boxes, valid_pixels

_CANDIDATES = 100  # a level, when only the likeliest boxes are wanted


class Dense(Family):
    NAME, BASE = "dense", SingleStageDetector

    def losses(
        self, levels: Levels, frames: Frames, truths: Sequence[Boxes], propose: bool
    ) -> tuple[list[Losses], Boxes | None]:
        outputs, sets = self._outputs(levels), []
        for span, truth in spans(truths):
            own = apply_to(outputs, torch.is_tensor, itemgetter(span))
            objects, regions, metas = unpack_gt_instances(frames.samples(span, truth))
            crowds = [part[~part.unsure] if len(part) else part for part in regions]
            with no_autocast(levels[0]):
                sets.append(scalars(self.head.loss_by_feat(*own, objects, metas, crowds)))
                if torch.is_grad_enabled():
                    self._weigh(own, sets[-1], frames._replace(sizes=frames.sizes[span]), truth)
        if not propose:
            return sets, None
        few = copy.deepcopy(self.head.test_cfg)
        few.update(nms_pre=_CANDIDATES)
        with torch.no_grad(), replaced(self.head, "test_cfg", few):
            return sets, self._decode(outputs, frames)

    def detect(self, levels: Levels, frames: Frames) -> Boxes:
        return self._decode(self._outputs(levels), frames)

    def _outputs(self, levels: Levels) -> Any:
        with float_outputs(self.head):
            return self.head(levels)

    def _decode(self, outputs: Any, frames: Frames) -> Boxes:
        metas = [sample.metainfo for sample in frames.samples()]
        with no_autocast(frames.sizes):
            found = self.head.predict_by_feat(*outputs, batch_img_metas=metas, rescale=False)
        return from_instances(found)

    def _weigh(self, outputs: Any, losses: Losses, frames: Frames, truth: Boxes) -> None:
        """Have the gradient of each of the ``outputs`` scaled by its priors' weights."""
        box_losses = [v for name, v in losses.items() if is_box_loss(name) and v.requires_grad]
        priors = getattr(self.head, "num_base_priors", 1)
        maps = [x for level in zip(*outputs) for x in level if x is not None and x.requires_grad]
        pulls: Any = [None] * len(maps)
        if box_losses:
            pulls = torch.autograd.grad(box_losses, maps, retain_graph=True, allow_unused=True)
        pulled = dict(zip(maps, pulls))
        for index, level in enumerate(zip(*outputs)):
            own = [x for x in level if x in pulled]
            count = priors if isinstance(priors, int) else priors[index]
            count = 1 if any(x.shape[1] % count for x in own) else count
            # The positive priors are those whose box is being taught.
            positive = torch.zeros_like(own[0][:, :count], dtype=torch.bool)
            for pull in (pulled[x] for x in own if pulled[x] is not None):
                positive |= (pull != 0).unflatten(1, (count, -1)).any(dim=2)
            weights = prior_weights(positive, frames, truth)
            for x in own:
                x.register_hook(weights.repeat_interleave(x.shape[1] // count, dim=1).mul)


def prior_weights(positive: Tensor, frames: Frames, truth: Boxes) -> Tensor:
    """The weights (N, A, H, W) of a level's priors.

    A ``positive`` one has that of the object on which it is best centred. The others have 1, but 0
    on padding, in an ignore region or in an unsure box.
    """
    shape = positive.shape[2:]
    stride = stride_of(frames.canvas[1], shape[1])
    ys, xs = ((torch.arange(n, device=positive.device) + 0.5) * stride for n in shape)
    centres = (truth.xyxy[..., :2] + truth.xyxy[..., 2:]) / 2
    sides = (truth.xyxy[..., 2:] - truth.xyxy[..., :2]).clamp(min=1)
    reach = sides / 2 + sides.clamp(max=stride / 2)  # to every cell that a box touches, unless tiny
    across, down = (
        (cells - centres[..., axis, None]).abs() < reach[..., axis, None]
        for axis, cells in enumerate((xs, ys))
    )
    doubted = (down & (truth.labels < EMPTY)[..., None]).mT.float() @ across.float() > 0
    padded = frames.sizes + -frames.sizes % frames.divisor
    taught = valid_pixels(padded, shape, stride) & ~doubted
    weights = taught[:, None].expand_as(positive).float()
    image, prior, y, x = positive.nonzero(as_tuple=True)
    offsets = (torch.stack([xs[x], ys[y]], dim=1)[:, None] - centres[image]) / sides[image]
    distances = torch.where(truth.labels[image] >= 0, offsets.norm(dim=2), torch.inf)
    weights[image, prior, y, x] = truth.scores[image, distances.argmin(dim=1)]
    return weights
