"""Ways to run MMDetection's own heads on our labels, without subclassing each one."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from mmdet.structures import DetDataSample
from mmdet.structures.bbox import bbox_overlaps
from mmengine.structures import InstanceData
from mmengine.utils import apply_to
from torch import Tensor, nn

from mmillume.models.batch import to_samples
from mmillume.ops.boxes import EMPTY, UNSURE, Boxes

_SAME_OBJECT = 0.3  # the IoU from which a candidate may be an unsure box's object


@contextmanager
def replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    """Within the block, ``owner.name`` is ``value``. It may be a method or a submodule."""
    before = dict(own := vars(owner))
    own[name] = value
    try:
        yield
    finally:
        del own[name]
        own.update({name: before[name]} if name in before else {})


def wrapped(owner: Any, name: str, wrapper: Callable) -> Any:
    """Within the block, ``owner.name(...)`` calls ``wrapper(the method, ...)``."""
    return replaced(owner, name, partial(wrapper, getattr(owner, name)))


@contextmanager
def float_outputs(*modules: nn.Module) -> Iterator[None]:
    """The stock target and decoding code fails, or loses pixels, on bf16 predictions."""
    with ExitStack() as hooks:
        for module in modules:
            hook = module.register_forward_hook(
                lambda _, inputs, outputs: apply_to(outputs, torch.is_tensor, Tensor.float)
            )
            hooks.enter_context(hook)
        yield


def no_autocast(like: Tensor) -> torch.autocast:
    return torch.autocast("cuda" if like.is_cuda else "cpu", enabled=False)


def scalars(losses: dict[str, Any]) -> dict[str, Tensor]:
    """Sum each loss over its levels, as MMEngine's ``parse_losses`` does."""
    return {
        name: torch.stack([p.mean() for p in (value if isinstance(value, list) else [value])]).sum()
        for name, value in losses.items()
    }


def stock_samples(
    sizes: Tensor, truth: Boxes | None = None, divisor: int = 1, canvas: Sequence[int] = ()
) -> list[DetDataSample]:
    """Samples of images that were each padded to a ``divisor``, and then all to a ``canvas``.

    Their objects have ``weights``, and their ignore regions say whether they are ``unsure``.
    """
    samples = to_samples(sizes, truth)
    for index, sample in enumerate(samples):
        padded = tuple(side + -side % divisor for side in sample.img_shape)
        sample.set_metainfo(
            dict(pad_shape=padded, batch_input_shape=tuple(canvas), scale_factor=(1.0, 1.0))
        )
        if truth is None:
            sample.gt_instances = InstanceData(bboxes=sizes.new_zeros(0, 4).float())
            sample.gt_instances.labels = sizes.new_zeros(0)
        else:
            labels = truth.labels[index]
            sample.gt_instances.weights = truth.scores[index, labels >= 0]
            sample.ignored_instances.unsure = labels[labels < EMPTY] == UNSURE
    return samples


def sheltered(candidates: Tensor, regions: InstanceData) -> Tensor:
    """Which ``candidates`` (P, 4) lie in one of the ignore ``regions``, or match an unsure one."""
    inside = bbox_overlaps(candidates, regions.bboxes, "iof") > 0.5
    alike = bbox_overlaps(candidates, regions.bboxes[regions.unsure]) >= _SAME_OBJECT
    return inside.any(dim=1) | alike.any(dim=1)


def weigh(targets: Sequence[Any], rows: Tensor, weights: Tensor) -> None:
    """Scale some ``rows`` of a head's ``targets``: labels, their weights, boxes, their weights."""
    targets[1][rows] *= weights
    targets[3][rows] *= weights[:, None]
