"""PyTorch's tracing ONNX exporter, the only one that all supported releases have."""

import functools
from collections.abc import Callable

import torch

# torch 2.5 added the switch, and 2.9 made the other exporter its default.
trace_to_onnx: Callable = (
    functools.partial(torch.onnx.export, dynamo=False)
    if torch.__version__ >= "2.5"
    else torch.onnx.export
)
