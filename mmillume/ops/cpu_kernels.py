"""Faster float32 inference on a CPU, with the same results within rounding."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.nn.functional as F
from torch.overrides import TorchFunctionMode


class _OneDNNLinear(TorchFunctionMode):
    """Sends linear layers to oneDNN. torch's default, MKL, has half its speed on AMD processors."""

    def __torch_function__(
        self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        if func is F.linear and len(args) == 3 and args[1].dtype == args[0].dtype == torch.float32:
            rows, weight, bias = args
            if (
                not torch.is_autocast_enabled("cpu")
                and rows.numel()
                and rows.dim() > 1
                and torch.backends.mkldnn.is_available()
            ):
                return torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")
        return func(*args, **(kwargs or {}))


@contextmanager
def cpu_kernels() -> Iterator[None]:
    """Use them within the block, which must work on CPU tensors and need no gradient."""
    with _OneDNNLinear():
        yield
