"""Assigning candidates to labelled boxes and sampling them, for a whole batch at once."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from mmillume.ops.boxes import EMPTY, IGNORED, UNSURE, Boxes, area, intersection, take
from mmillume.ops.graphs import shapes_may_vary

# How many pairs of a label and a candidate are held at a time. A CPU keeps them in its cache.
_CHUNK, _CPU_CHUNK = 2**23, 2**18


class Matches(NamedTuple):
    """What each of P candidates in N images is. One may be neither positive nor negative."""

    slot: Tensor  # (N, P) the matched slot of the labels; meaningful where positive
    positive: Tensor  # (N, P) bool
    negative: Tensor  # (N, P) bool


class MatchRule(NamedTuple):
    """The settings of MMDetection's ``MaxIoUAssigner``, under its names."""

    pos_iou_thr: float
    neg_iou_thr: float
    min_pos_iou: float
    match_low_quality: bool
    ignore_iof_thr: float


def match(candidates: Tensor, usable: Tensor, truth: Boxes, rule: MatchRule) -> Matches:
    """Match ``candidates`` (N or 1, P, 4), of which ``usable`` (N, P) count, to ``truth``.

    The labels go through a few at a time, so memory does not grow with their number.
    """
    candidates = candidates.mT.contiguous().mT  # each coordinate in a row of its own
    candidate_area = area(candidates)[:, None]
    if rule.ignore_iof_thr > 0:
        for _, xyxy, labels in _chunks(truth, truth.labels == IGNORED, usable):
            inside = intersection(xyxy, candidates) / candidate_area.clamp(min=1e-6)
            usable = usable & ~((inside * (labels == IGNORED)).amax(dim=1) > rule.ignore_iof_thr)

    best = torch.full_like(usable, -1, dtype=candidates.dtype)
    slot, claimant = torch.zeros_like(usable, dtype=torch.long), torch.full_like(best, -1)
    doubted, counted = torch.zeros_like(usable), usable[:, None].to(best.dtype)
    for slots, xyxy, labels in _chunks(truth, truth.labels != IGNORED, usable):
        shared = intersection(xyxy, candidates)
        iou = shared / (area(xyxy)[..., None] + candidate_area - shared).clamp(min=1e-6)
        doubted = doubted | ((iou - 2.0 * (labels != UNSURE)).amax(dim=1) >= rule.neg_iou_thr)
        iou = iou + 2 * (counted - 1) - 2.0 * (labels < 0)  # at most -1 for pairs that do not count
        highest, place = iou.max(dim=1)
        slot, best = torch.where(highest > best, take(slots, place), slot), best.maximum(highest)
        if rule.match_low_quality:  # each object also takes its closest candidates; the last wins
            closest = iou.amax(dim=2, keepdim=True)
            claims = iou == torch.where(closest >= rule.min_pos_iou, closest, torch.inf)
            claimant = claimant.maximum((claims * (slots[..., None] + 1.0)).amax(dim=1) - 1)
    slot = torch.where(claimant >= 0, claimant.long(), slot)
    positive = (best >= rule.pos_iou_thr) | (claimant >= 0)
    return Matches(slot, positive, usable & ~positive & ~doubted & (best < rule.neg_iou_thr))


def _chunks(truth: Boxes, wanted: Tensor, usable: Tensor) -> Iterator[tuple[Tensor, ...]]:
    """Slots (N, g), boxes (N, g, 4) and labels (N, g, 1) that cover the ``wanted`` (N, G) ones."""
    slots, most = torch.arange(wanted.shape[1], device=wanted.device).expand_as(wanted), _CHUNK
    if shapes_may_vary(wanted):
        wanted, most = wanted & (truth.labels != EMPTY), _CPU_CHUNK
        slots = (~wanted).byte().argsort(dim=1, stable=True)[:, : int(wanted.sum(dim=1).max())]
    at_once = max(4, most // usable.numel())
    for start in range(0, slots.shape[1], at_once):
        some = slots[:, start : start + at_once]
        yield some, take(truth.xyxy, some), take(truth.labels, some)[..., None]


def sample(matches: Matches, count: int, positive_share: float) -> tuple[Tensor, Matches]:
    """Draw ``count`` candidates an image at random, at most ``positive_share`` of them positive.

    Returns their indices (N, count) and their matches. Where an image has too few, the remaining
    draws are neither positive nor negative.
    """
    keys = torch.rand(matches.positive.shape, device=matches.positive.device)
    available = keys.shape[1]
    quota = min(int(count * positive_share), available)
    drawn = torch.where(matches.positive, keys, -1).topk(quota, dim=1, sorted=False).indices
    positive = matches.positive & torch.zeros_like(matches.positive).scatter_(1, drawn, True)
    priority = torch.where(positive, 2, torch.where(matches.negative, keys, -1))
    index = priority.topk(min(count, available), dim=1, sorted=False).indices
    kept = Matches(matches.slot, positive, matches.negative)
    return index, Matches(*(take(field, index) for field in kept))
