"""The Triton kernels behind ``ops.nms``.

The whole device writes the overlaps as bits, 64 to a word. One program an image then goes through
the boxes, best first, and only combines words.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from mmillume.ops.boxes import take

WINDOW = 16384  # boxes that go through at a time, since the bits grow with their square


@triton.jit
def _clashes(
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


@triton.jit
def _either(first: tl.tensor, second: tl.tensor) -> tl.tensor:
    return first | second


@triton.jit(do_not_specialize=["slots"])
def _fill_masks(
    xyxy: tl.tensor,
    labels: tl.tensor,
    counts: tl.tensor,
    masks: tl.tensor,
    slots: tl.tensor,
    threshold: tl.tensor,
) -> None:
    """Set bit b of ``masks[image, w, i]`` if box i would suppress the later box 64 w + b."""
    block, word, image = tl.program_id(0), tl.program_id(1), tl.program_id(2).to(tl.int64)
    if (block <= word) & (word * 64 < tl.load(counts + image)):
        lanes = tl.arange(0, 64)
        rows = tl.minimum(block * 64 + lanes, slots - 1)
        columns = tl.minimum(word * 64 + lanes, slots - 1)
        hit = _clashes(xyxy + image * slots * 4, labels + image * slots, rows, columns, threshold)
        hit = hit & (columns[None, :] > rows[:, None])
        bits = tl.sum(hit.to(tl.int64) << lanes[None, :].to(tl.int64), axis=1)
        tl.store(masks + (image * tl.num_programs(1) + word) * slots + rows, bits)


@triton.jit(do_not_specialize=["slots", "limit"])
def _scan_masks(
    masks: tl.tensor, counts: tl.tensor, kept: tl.tensor, slots: tl.tensor, limit: tl.tensor
) -> None:
    """Go through the boxes a word at a time, until ``limit`` are kept."""
    image = tl.program_id(0).to(tl.int64)
    masks += image * tl.cdiv(slots, 64) * slots
    kept += image * limit
    count = tl.load(counts + image).to(tl.int32)
    lanes, earlier = tl.arange(0, 64), tl.arange(0, 2048)
    start = count * 0
    found = count * 0
    while (start < count) & (found < limit):
        word, rows = masks + start // 64 * slots, start + lanes
        own = tl.load(word + rows, mask=rows < count, other=0)
        removed, base = count.to(tl.int64) * 0, count * 0
        while base < found:
            known = base + earlier < found
            better = tl.load(kept + base + earlier, mask=known, other=0)
            removed |= tl.reduce(tl.load(word + better, mask=known, other=0), 0, _either)
            base += 2048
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
    xyxy, labels = xyxy.float(), labels.int()
    kept = _launch(xyxy[:, :WINDOW], labels[:, :WINDOW], counts.clamp(max=WINDOW), threshold, limit)
    for start in range(WINDOW, labels.shape[1], WINDOW):
        # The survivors so far, then the next boxes; those are not needed once enough are kept.
        found = (kept >= 0).sum(dim=1)
        more = torch.where(found < limit, (counts - start).clamp(0, WINDOW), 0)
        places = torch.arange(min(limit, start) + WINDOW, device=kept.device).expand(len(kept), -1)
        later = (places - found[:, None] + start).clamp(max=labels.shape[1] - 1)
        index = torch.where(places < found[:, None], take(kept, places.clamp(max=limit - 1)), later)
        chosen = _launch(take(xyxy, index), take(labels, index), found + more, threshold, limit)
        kept = torch.where(chosen >= 0, take(index, chosen.clamp(min=0)), -1)
    return kept


def _launch(xyxy: Tensor, labels: Tensor, counts: Tensor, threshold: float, limit: int) -> Tensor:
    images, slots = labels.shape
    words = triton.cdiv(slots, 64)
    masks = torch.empty(images, words, slots, dtype=torch.long, device=xyxy.device)
    kept = torch.full((images, limit), -1, dtype=torch.int32, device=xyxy.device)
    with torch.cuda.device_of(xyxy):
        _fill_masks[(words, words, images)](
            xyxy.contiguous(), labels.contiguous(), counts, masks, slots, threshold
        )
        _scan_masks[(images,)](masks, counts, kept, slots, limit)
    return kept.long()
