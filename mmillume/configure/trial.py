"""Trying a model before its config is written, so that what cannot be adapted is refused early."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from mmillume.errors import UserError
from mmillume.models import AdaptiveDetector
from mmillume.models.batch import Batch
from mmillume.ops.boxes import IGNORED, UNSURE, Boxes


@contextmanager
def refusing(name: str) -> Iterator[None]:
    """Turn whatever goes wrong in a stock model's code into one line."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        cause = " ".join(str(error).split())[:300] or "no reason given"
        if "masks" in cause or "gt_sem_seg" in cause:
            cause = "it needs masks to learn its boxes."
        elif not isinstance(error, NotImplementedError):
            cause = f"a trial step raised {type(error).__name__}: {cause}"
        raise UserError(f"{name} cannot be adapted: {cause}") from error


def try_a_step(model: AdaptiveDetector) -> None:
    """Learn from labels of every kind and detect, in images of odd sizes."""
    sizes = torch.tensor([[246, 299], [235, 276]])  # with more cells than DINO has queries
    divisor = model.data_preprocessor.pad_size_divisor
    images = torch.randn(2, 3, *(sizes[0] + -sizes[0] % divisor).tolist())
    xyxy = torch.tensor([[[10.0, 20, 90, 80], [100, 30, 170, 120], [20, 90, 60, 130]]])
    labels = Boxes(xyxy, torch.tensor([[0, UNSURE, IGNORED]]), torch.ones(1, 3))
    model.train()
    losses = model.batch_loss(Batch(images, sizes, labels, torch.tensor(0.5), labels))
    torch.stack([value for name, value in losses.items() if "loss" in name]).sum().backward()
    model.eval()
    with torch.no_grad():
        model.detect(images[:1], sizes[:1])
