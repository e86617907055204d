"""Triton kernels for NMS that keeps thousands of boxes: ``model.speed.bitmask_nms``.

``ops.nms_kernel`` computes an image's overlaps on one multiprocessor. Here the whole device writes
them as bits, 64 to a word, and one program an image then only combines words.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from mmillume.ops import nms_kernel
from mmillume.ops.nms_kernel import clashes

_MAX_KEPT = 4096  # the scan holds their indices in registers
_MAX_BITS = 2**31


@triton.jit
def _either(first: tl.tensor, second: tl.tensor) -> tl.tensor:
    return first | second


@triton.jit(do_not_specialize=["slots"])
def _fill_masks(
    xyxy: tl.tensor, labels: tl.tensor, masks: tl.tensor, slots: tl.tensor, threshold: tl.tensor
) -> None:
    """Set bit b of ``masks[image, w, i]`` if box i would suppress the later box 64 w + b."""
    block, word, image = tl.program_id(0), tl.program_id(1), tl.program_id(2)
    if block <= word:
        lanes = tl.arange(0, 64)
        rows = tl.minimum(block * 64 + lanes, slots - 1)
        columns = tl.minimum(word * 64 + lanes, slots - 1)
        hit = clashes(xyxy + image * slots * 4, labels + image * slots, rows, columns, threshold)
        hit = hit & (columns[None, :] > rows[:, None])
        bits = tl.sum(hit.to(tl.int64) << lanes[None, :].to(tl.int64), axis=1)
        tl.store(masks + (image * tl.num_programs(1) + word) * slots + rows, bits)


@triton.jit(do_not_specialize=["slots", "limit"])
def _scan_masks(
    masks: tl.tensor,
    counts: tl.tensor,
    kept: tl.tensor,
    slots: tl.tensor,
    limit: tl.tensor,
    room: tl.constexpr,
) -> None:
    """Go through the boxes a word at a time. ``room`` is a power of two that holds ``limit``."""
    image = tl.program_id(0)
    masks += image * tl.cdiv(slots, 64) * slots
    kept += image * limit
    count = tl.load(counts + image).to(tl.int32)
    lanes, earlier = tl.arange(0, 64), tl.arange(0, room)
    start = count * 0
    found = count * 0
    while (start < count) & (found < limit):
        word, rows = masks + start // 64 * slots, start + lanes
        own = tl.load(word + rows, mask=rows < count, other=0)
        better = tl.load(kept + earlier, mask=earlier < found, other=0)
        removed = tl.reduce(tl.load(word + better, mask=earlier < found, other=0), 0, _either)
        # Within the word, repeat "suppressed by a better survivor" until nothing changes.
        gone, before = removed, ~removed
        while gone != before:
            before = gone
            alive = ((gone >> lanes.to(tl.int64)) & 1) == 0
            gone = removed | tl.reduce(tl.where(alive, own, 0), 0, _either)
        keep = ((((gone >> lanes.to(tl.int64)) & 1) == 0) & (rows < count)).to(tl.int32)
        places = found + tl.cumsum(keep, axis=0) - 1
        tl.store(kept + places, rows, mask=(keep > 0) & (places < limit))
        found += tl.sum(keep, axis=0)
        start += 64
        tl.debug_barrier()  # the next word reads what this one stored


def suppress(xyxy: Tensor, labels: Tensor, counts: Tensor, threshold: float, limit: int) -> Tensor:
    """See ``ops.nms._suppress``."""
    images, slots = labels.shape
    if limit > _MAX_KEPT or images * slots**2 > _MAX_BITS:
        return nms_kernel.suppress(xyxy, labels, counts, threshold, limit)
    words = triton.cdiv(slots, 64)
    masks = torch.empty(images, words, slots, dtype=torch.long, device=xyxy.device)
    kept = torch.full((images, limit), -1, dtype=torch.int32, device=xyxy.device)
    with torch.cuda.device_of(xyxy):
        _fill_masks[(words, words, images)](
            xyxy.float().contiguous(), labels.int().contiguous(), masks, slots, threshold
        )
        _scan_masks[(images,)](masks, counts, kept, slots, limit, triton.next_power_of_2(limit))
    return kept.long()
