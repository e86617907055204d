"""The two stages of the detector, batched or stock, behind one interface.

An RPN stage has ``loss_and_propose``; a RoI stage has ``loss_and_embed`` and ``detect``. Both take
``truths``: sets of labels for consecutive images from the first on, each with losses of its own.
"""

from torch import nn

from mmillume.models.heads.roi import BatchedRoIHead
from mmillume.models.heads.rpn import BatchedRPNHead
from mmillume.models.heads.stock import StockRoIStage, StockRPNStage


def stock_reason(head: nn.Module) -> str | None:
    """Why ``head`` runs image by image, as in MMDetection, or None if it runs batched."""
    if isinstance(head, (BatchedRPNHead, BatchedRoIHead)):
        return head.unsupported
    return f"{type(head).__name__} is a stock head"


def rpn_stage(head: nn.Module) -> BatchedRPNHead | StockRPNStage:
    return StockRPNStage(head) if stock_reason(head) else head  # type: ignore[return-value]


def roi_stage(head: nn.Module) -> BatchedRoIHead | StockRoIStage:
    return StockRoIStage(head) if stock_reason(head) else head  # type: ignore[return-value]
