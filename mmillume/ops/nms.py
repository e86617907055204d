"""Greedy non-maximum suppression whose result has a fixed size."""

import functools

import torch
import torchvision
from torch import Tensor

from mmillume.ops.boxes import EMPTY, Boxes, take
from mmillume.ops.graphs import GRAPH_KERNELS


def nms(candidates: Boxes, iou_threshold: float, limit: int, bitmask: bool = False) -> Boxes:
    """Keep each image's best ``limit`` boxes, best first, and pad with ``EMPTY``.

    A box is suppressed by a kept box of the same label that has a higher score (or an equal score
    and an earlier slot) and overlaps it by more than ``iou_threshold``. ``EMPTY`` boxes take no
    part. A negative ``limit`` keeps all that survive. ``bitmask`` chooses between the Triton
    kernels, where those are in use.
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
        bitmask,
    )
    found, index = kept >= 0, take(order, kept.clamp(min=0))
    xyxy, labels, scores = (take(field, index) for field in candidates)
    return Boxes(
        torch.where(found[..., None], xyxy, 0),
        torch.where(found, labels, EMPTY),
        torch.where(found, scores, 0),
    )


@functools.cache
def triton_problem() -> str | None:
    """Why the Triton kernel cannot run on this machine's GPU, or None if it can."""
    try:
        from mmillume.ops.nms_kernel import suppress

        ones = torch.ones(1, 1, dtype=torch.long, device="cuda")
        suppress(torch.ones(1, 1, 4, device="cuda"), ones, ones[0], 0.5, 1)
    except Exception as error:  # no Triton, no C compiler for its launcher, or too old a GPU
        return f"Triton does not run here ({type(error).__name__})"
    return None


def _suppress(
    xyxy: Tensor, labels: Tensor, counts: Tensor, threshold: float, limit: int, bitmask: bool
) -> Tensor:
    """Indices (N, limit), or -1, of the survivors among each image's first ``counts`` boxes.

    The boxes are sorted, best first.
    """
    if GRAPH_KERNELS.get():
        from mmillume.ops import nms_bitmask, nms_kernel

        kernel = nms_bitmask if bitmask else nms_kernel
        return kernel.suppress(xyxy, labels, counts, threshold, limit)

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
    xyxy: Tensor, labels: Tensor, counts: Tensor, threshold: float, limit: int, bitmask: bool
) -> Tensor:
    return labels.new_empty(len(labels), limit)


# As one operator, its loops stay hidden from tracing and from shape inference.
_LIBRARY = torch.library.Library("mmillume", "DEF")
_LIBRARY.define(
    "suppress(Tensor xyxy, Tensor labels, Tensor counts, float threshold, int limit, bool bitmask)"
    " -> Tensor"
)
_LIBRARY.impl("suppress", _suppress, "CompositeExplicitAutograd")
_LIBRARY.impl("suppress", _suppress_shape, "Meta")
