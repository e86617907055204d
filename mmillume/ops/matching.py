"""Assigning candidates to labelled boxes and sampling them, for a whole batch at once."""

from typing import NamedTuple

import torch
from torch import Tensor

from mmillume.ops.boxes import IGNORED, UNSURE, Boxes, area, intersection, take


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
    """Match ``candidates`` (N or 1, P, 4), of which ``usable`` (N, P) count, to ``truth``."""
    shared = intersection(truth.xyxy, candidates)
    candidate_area = area(candidates)[:, None]
    labels = truth.labels[..., None]
    if rule.ignore_iof_thr > 0:
        inside = shared / candidate_area.clamp(min=1e-6) > rule.ignore_iof_thr
        usable = usable & ~(inside & (labels == IGNORED)).any(dim=1)
    iou = shared / (area(truth.xyxy)[..., None] + candidate_area - shared).clamp(min=1e-6)
    doubted = ((iou >= rule.neg_iou_thr) & (labels == UNSURE)).any(dim=1)

    iou = torch.where((labels >= 0) & usable[:, None], iou, -1)
    best, slot = iou.max(dim=1)
    positive = best >= rule.pos_iou_thr
    if rule.match_low_quality:  # each object also takes its closest candidates; the last one wins
        closest = iou.amax(dim=2, keepdim=True)
        claims = (iou == closest) & (closest >= rule.min_pos_iou)
        slots = torch.arange(iou.shape[1], device=iou.device, dtype=torch.int32)[:, None]
        claimant = torch.where(claims, slots, -1).amax(dim=1)
        slot = torch.where(claimant >= 0, claimant, slot)
        positive = positive | (claimant >= 0)
    return Matches(slot, positive, usable & ~positive & ~doubted & (best < rule.neg_iou_thr))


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
