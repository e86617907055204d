"""PyTorch's tracing ONNX exporter, which the portable layers are written for."""

import io
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode


class _PlainSort(TorchFunctionMode):
    """The exporter refuses ``stable=True``, though ONNX's sort is always stable."""

    def __torch_function__(
        self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        return func(*args, **{k: v for k, v in (kwargs or {}).items() if k != "stable"})


def trace_to_onnx(module: torch.nn.Module, example: torch.Tensor, **options: Any) -> bytes:
    """The ONNX model of ``module``, which takes one tensor; ``options`` are the exporter's."""
    file: Any = io.BytesIO()
    with warnings.catch_warnings(), torch.no_grad(), _PlainSort():
        warnings.simplefilter("ignore")  # of strides frozen in the trace, which are constants
        torch.onnx.export(module, (example,), file, dynamo=False, **options)
    return file.getvalue()
