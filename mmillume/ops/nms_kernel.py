"""The Triton kernel behind ``ops.nms``: one program an image, and no matrix of overlaps.

Candidates go through in blocks, best first. A block is tested against the boxes kept so far and
then against itself, and the program ends as soon as it has kept enough.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor


@triton.jit
def clashes(
    xyxy: tl.tensor, labels: tl.tensor, rows: tl.tensor, columns: tl.tensor, threshold: tl.tensor
) -> tl.tensor:
    """Whether each box of ``rows`` overlaps each of ``columns`` and has its label."""
    a, b = xyxy + rows * 4, xyxy + columns * 4
    ax1, ay1, ax2, ay2 = tl.load(a), tl.load(a + 1), tl.load(a + 2), tl.load(a + 3)
    bx1, by1, bx2, by2 = tl.load(b), tl.load(b + 1), tl.load(b + 2), tl.load(b + 3)
    width = tl.minimum(ax2[:, None], bx2[None, :]) - tl.maximum(ax1[:, None], bx1[None, :])
    height = tl.minimum(ay2[:, None], by2[None, :]) - tl.maximum(ay1[:, None], by1[None, :])
    shared = tl.maximum(width, 0.0) * tl.maximum(height, 0.0)
    areas = ((ax2 - ax1) * (ay2 - ay1))[:, None] + ((bx2 - bx1) * (by2 - by1))[None, :]
    same = tl.load(labels + rows)[:, None] == tl.load(labels + columns)[None, :]
    return (shared > threshold * (areas - shared)) & same


@triton.jit(do_not_specialize=["slots", "limit"])
def _suppress(
    xyxy: tl.tensor,
    labels: tl.tensor,
    counts: tl.tensor,
    kept: tl.tensor,
    slots: tl.tensor,
    limit: tl.tensor,
    threshold: tl.tensor,
    block: tl.constexpr,
) -> None:
    image = tl.program_id(0)
    xyxy += image * slots * 4
    labels += image * slots
    kept += image * limit
    count = tl.load(counts + image).to(tl.int32)
    lanes = tl.arange(0, block)
    start = count * 0
    found = count * 0
    while (start < count) & (found < limit):
        rows = tl.minimum(start + lanes, count - 1)
        alive = (start + lanes < count).to(tl.int32)
        base = count * 0
        while base < found:
            columns = tl.load(kept + tl.minimum(base + lanes, found - 1))
            hit = clashes(xyxy, labels, rows, columns, threshold)
            alive = alive * (1 - tl.max(hit.to(tl.int32), axis=1))
            base += block

        # Within the block, repeat "suppressed by a better survivor" until nothing changes.
        better = clashes(xyxy, labels, rows, rows, threshold) & (lanes[None, :] < lanes[:, None])
        keep = alive
        changed = tl.sum(alive, axis=0)
        while changed > 0:
            survives = alive * (1 - tl.max(tl.where(better, keep[None, :], 0), axis=1))
            changed = tl.sum((survives != keep).to(tl.int32), axis=0)
            keep = survives

        places = found + tl.cumsum(keep, axis=0) - 1
        tl.store(kept + places, rows, mask=(keep > 0) & (places < limit))
        found += tl.sum(keep, axis=0)
        start += block
        tl.debug_barrier()  # the next block reads what this one stored


def suppress(xyxy: Tensor, labels: Tensor, counts: Tensor, threshold: float, limit: int) -> Tensor:
    """See ``ops.nms._suppress``."""
    images, slots = labels.shape
    kept = torch.full((images, limit), -1, dtype=torch.int32, device=xyxy.device)
    with torch.cuda.device_of(xyxy):
        _suppress[(images,)](
            xyxy.float().contiguous(),
            labels.int().contiguous(),
            counts,
            kept,
            slots,
            limit,
            threshold,
            block=128,
            num_warps=8,
        )
    return kept.long()
