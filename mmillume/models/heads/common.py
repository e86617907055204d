"""What the RPN and RoI stages share."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from mmcv.ops import RoIAlign
from mmdet.models.losses import CrossEntropyLoss, L1Loss, SmoothL1Loss
from mmdet.models.task_modules import (
    BboxOverlaps2D,
    DeltaXYWHBBoxCoder,
    MaxIoUAssigner,
    RandomSampler,
)
from torch import Tensor, nn

from mmillume.ops.boxes import Boxes, take
from mmillume.ops.matching import Matches, MatchRule

Levels = Sequence[Tensor]
Losses = dict[str, Tensor]


def spans(truths: Sequence[Boxes]) -> Iterator[tuple[slice, Boxes]]:
    """Pair each set of labels with the images that it belongs to."""
    start = 0
    for truth in truths:
        yield slice(start, start + len(truth.labels)), truth
        start += len(truth.labels)


def classifier_of(roi_head: nn.Module) -> nn.Linear:
    """The (first) box head's last classifying layer."""
    return next(module for name, module in roi_head.named_modules() if name.endswith("fc_cls"))


@contextmanager
def hidden_layer(roi_head: nn.Module) -> Iterator[list[Tensor]]:
    """Collect the box head's last hidden layer (R, C) from each pass made within the block."""
    seen: list[Tensor] = []
    with classifier_of(roi_head).register_forward_pre_hook(lambda _, inputs: seen.extend(inputs)):
        yield seen


def match_rule(assigner: MaxIoUAssigner) -> MatchRule:
    return MatchRule(*(getattr(assigner, name) for name in MatchRule._fields))


def plain_nms(settings: dict | None) -> bool:
    """Whether these test or proposal settings ask for ordinary NMS and nothing more."""
    if not settings:
        return True
    return dict(settings["nms"]).keys() <= {"type", "iou_threshold"} and (
        settings["nms"].get("type", "nms") == "nms"
    )


def plain_roi_align(layer: Any) -> bool:
    """Whether ``layer`` pools as our ``roi_align`` does."""
    return (
        type(layer) is RoIAlign
        and (layer.aligned, layer.pool_mode) == (True, "avg")
        and len(set(layer.output_size)) == 1
    )


def first_unsupported(
    head: Any, predictor: Any, assigner: Any, sampler: Any, **own: bool
) -> str | None:
    """Name the first setting that the batched code does not implement.

    ``predictor`` is the module with the losses and the box coder. ``own`` are further checks.
    """
    coder, loss_cls = predictor.bbox_coder, predictor.loss_cls
    supported = {
        "bbox_coder": type(coder) is DeltaXYWHBBoxCoder
        and coder.clip_border
        and not coder.add_ctr_clamp,
        "loss_cls": type(loss_cls) is CrossEntropyLoss and loss_cls.class_weight is None,
        "loss_bbox": type(predictor.loss_bbox) in (L1Loss, SmoothL1Loss)
        and not predictor.reg_decoded_bbox,
        "nms": plain_nms(head.test_cfg),
        **own,
    }
    if head.train_cfg:
        supported["pos_weight"] = head.train_cfg["pos_weight"] <= 0
        supported["sampler"] = type(sampler) is RandomSampler and sampler.neg_pos_ub < 0
        supported["assigner"] = (
            type(assigner) is MaxIoUAssigner
            and type(assigner.iou_calculator) is BboxOverlaps2D
            and isinstance(assigner.neg_iou_thr, float)
            and assigner.gt_max_assign_all
            and assigner.ignore_wrt_candidates
            and assigner.perm_repeat_gt_cfg is None
        )
    names = (name for name, fine in supported.items() if not fine)
    return next((f"{type(head).__name__} has no batched form of this {n}" for n in names), None)


def loss_weights(drawn: Matches, truth: Boxes) -> tuple[Tensor, Tensor]:
    """The weights (N * R,) of the drawn candidates in the class loss and in the box loss."""
    positive = (drawn.positive * take(truth.scores, drawn.slot)).flatten()
    return positive + drawn.negative.flatten(), positive


def weighted_sum(loss: nn.Module, prediction: Tensor, target: Tensor, weights: Tensor) -> Tensor:
    """Sum an MMDetection loss over rows with ``weights`` (R,). Its own weighting synchronises."""
    losses = loss(prediction, target, reduction_override="none")
    return (losses.view(len(weights), -1) * weights[:, None]).sum()
