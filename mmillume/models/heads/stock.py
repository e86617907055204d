"""Any of MMDetection's RPN and RoI heads, behind the interface of the batched ones."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from mmdet.models.roi_heads import BBoxHead
from mmengine.structures import InstanceData
from mmengine.utils import apply_to
from torch import Tensor, nn

from mmillume.models.batch import from_instances, to_instances, to_samples
from mmillume.models.heads import common
from mmillume.models.heads.common import Levels, Losses
from mmillume.ops.boxes import Boxes


@contextmanager
def _float_outputs(*modules: nn.Module) -> Iterator[None]:
    """The stock target and decoding code fails, or loses pixels, on bf16 predictions."""
    with ExitStack() as hooks:
        for module in modules:
            hook = module.register_forward_hook(
                lambda _, inputs, outputs: apply_to(outputs, torch.is_tensor, Tensor.float)
            )
            hooks.enter_context(hook)
        yield


def _scalars(losses: dict[str, Any]) -> Losses:
    """Sum each loss over its levels, as MMEngine's ``parse_losses`` does."""
    return {
        name: torch.stack([p.mean() for p in (value if isinstance(value, list) else [value])]).sum()
        for name, value in losses.items()
    }


class StockRPNStage:
    """See ``BatchedRPNHead``."""

    def __init__(self, head: Any) -> None:
        self.head = head

    def loss_and_propose(
        self, levels: Levels, sizes: Tensor, truths: Sequence[Boxes], settings: dict
    ) -> tuple[list[Losses], Boxes]:
        losses, proposals = [], []
        with _float_outputs(self.head):
            for span, truth in common.spans(truths):
                samples = to_samples(sizes[span], truth._replace(labels=truth.labels.clamp(max=0)))
                found, boxes = self.head.loss_and_predict(
                    [level[span] for level in levels], samples, proposal_cfg=settings
                )
                named = {k if "rpn" in k else f"rpn_{k}": value for k, value in found.items()}
                losses.append(_scalars(named))
                proposals += boxes
            if (done := len(proposals)) < len(sizes):
                metas = [sample.metainfo for sample in to_samples(sizes[done:])]
                with torch.no_grad():
                    outputs = self.head([level[done:] for level in levels])
                    proposals += self.head.predict_by_feat(
                        *outputs, batch_img_metas=metas, cfg=settings
                    )
        return losses, from_instances(proposals)


class StockRoIStage:
    """See ``BatchedRoIHead``."""

    def __init__(self, head: Any) -> None:
        self.head = head

    @contextmanager
    def _in_float(self, levels: Levels) -> Iterator[Levels]:
        # The stock extractor casts the boxes to the features' dtype.
        with _float_outputs(*(m for m in self.head.modules() if isinstance(m, BBoxHead))):
            yield [level.float().contiguous() for level in levels]

    def loss_and_embed(
        self,
        levels: Levels,
        sizes: Tensor,
        proposals: Boxes,
        truths: Sequence[Boxes],
        embed: Boxes | None,
    ) -> tuple[list[Losses], Tensor | None]:
        with self._in_float(levels) as levels:
            losses = [
                _scalars(
                    self.head.loss(
                        [level[span] for level in levels],
                        to_instances(proposals.images(span)),
                        to_samples(sizes[span], truth),
                    )
                )
                for span, truth in common.spans(truths)
            ]
            if embed is None:
                return losses, None
            with common.hidden_layer(self.head) as hidden:
                boxes = [InstanceData(bboxes=xyxy) for xyxy in embed.xyxy]
                self.head(levels, boxes, to_samples(sizes))
        return losses, hidden[0].unflatten(0, embed.labels.shape)

    def detect(self, levels: Levels, sizes: Tensor, proposals: Boxes) -> Boxes:
        with self._in_float(levels) as levels:
            found = self.head.predict(levels, to_instances(proposals), to_samples(sizes))
        return from_instances(found)
