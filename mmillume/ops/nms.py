"""Greedy non-maximum suppression whose result has a fixed size."""

import torch
import torchvision
from torch import Tensor

from mmillume.ops.boxes import EMPTY, Boxes, take
from mmillume.ops.graphs import GRAPH_KERNELS
from mmillume.ops.self_check import self_check

# Slots, limit and extent of the self-check: a sparse set, and a crowd that takes two windows.
_CHECKED = [(3001, 2500, 1000), (17000, 1000, 8)]


def nms(candidates: Boxes, iou_threshold: float, limit: int) -> Boxes:
    """Keep each image's best ``limit`` boxes, best first, and pad with ``EMPTY``.

    A box is suppressed by a kept box of the same label that has a higher score (or an equal score
    and an earlier slot) and overlaps it by more than ``iou_threshold``. ``EMPTY`` boxes take no
    part. A negative ``limit`` keeps all that survive.
    """
    slots = candidates.labels.shape[1]
    present = candidates.labels >= 0
    scores = torch.where(present, candidates.scores, -torch.inf)
    order = scores.sort(dim=1, descending=True, stable=True).indices
    kept = torch.ops.mmillume.suppress(
        take(candidates.xyxy, order),
        take(candidates.labels, order),
        present.sum(dim=1),
        float(iou_threshold),
        slots if limit < 0 else min(limit, slots),
    )
    found, index = kept >= 0, take(order, kept.clamp(min=0))
    xyxy, labels, scores = (take(field, index) for field in candidates)
    return Boxes(
        torch.where(found[..., None], xyxy, 0),
        torch.where(found, labels, EMPTY),
        torch.where(found, scores, 0),
    )


@self_check("the Triton NMS")
def triton_problem(device: torch.device) -> bool:
    """Why the Triton kernels cannot be used on ``device``, or None if they can."""
    from mmillume.ops import nms_kernel

    generator = torch.Generator().manual_seed(0)
    for slots, limit, extent in _CHECKED:
        # Whole coordinates, so that no overlap lies within rounding of the threshold.
        corners = torch.randint(extent, (2, slots, 2), generator=generator)
        corners += 50 * (torch.arange(slots)[:, None] // 4096)  # late boxes survive too
        sides = torch.randint(8, 24, (2, slots, 2), generator=generator)
        xyxy = torch.cat([corners, corners + sides], dim=2).float()
        problem = xyxy, torch.randint(2, (2, slots), generator=generator), torch.tensor([slots, 70])
        boxes, labels, counts = (part.to(device) for part in problem)
        kept = nms_kernel.suppress(boxes, labels, counts, 0.5, limit)
        if not torch.equal(kept.cpu(), _suppress_plainly(*problem, 0.5, limit)):
            return False
    return True


def _suppress(xyxy: Tensor, labels: Tensor, counts: Tensor, threshold: float, limit: int) -> Tensor:
    """Indices (N, limit), or -1, of the survivors among each image's first ``counts`` boxes.

    The boxes are sorted, best first.
    """
    if GRAPH_KERNELS.get():
        from mmillume.ops import nms_kernel

        return nms_kernel.suppress(xyxy, labels, counts, threshold, limit)
    return _suppress_plainly(xyxy, labels, counts, threshold, limit)


def _suppress_plainly(
    xyxy: Tensor, labels: Tensor, counts: Tensor, threshold: float, limit: int
) -> Tensor:
    kept = labels.new_full((len(labels), limit), -1)
    ranks = -torch.arange(labels.shape[1], device=xyxy.device, dtype=xyxy.dtype)
    for image, count in enumerate(counts.tolist()):
        # A box's fate depends only on better ones, so a prefix that yields enough is the answer.
        survivors, seen = kept.new_empty(0), 0
        while seen < count and len(survivors) < limit:
            end = min(count, seen + 2 * max(limit, seen))
            index = torch.cat([survivors, torch.arange(seen, end, device=kept.device)])
            chosen = torchvision.ops.batched_nms(
                xyxy[image, index], ranks[index], labels[image, index], threshold
            )
            survivors, seen = index[chosen[:limit]], end
        kept[image, : len(survivors)] = survivors
    return kept


def _suppress_shape(
    xyxy: Tensor, labels: Tensor, counts: Tensor, threshold: float, limit: int
) -> Tensor:
    return labels.new_empty(len(labels), limit)


# As one operator, its loops stay hidden from tracing and from shape inference.
_LIBRARY = torch.library.Library("mmillume", "DEF")
_LIBRARY.define(
    "suppress(Tensor xyxy, Tensor labels, Tensor counts, float threshold, int limit) -> Tensor"
)
_LIBRARY.impl("suppress", _suppress, "CompositeExplicitAutograd")
_LIBRARY.impl("suppress", _suppress_shape, "Meta")
