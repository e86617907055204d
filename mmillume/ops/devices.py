"""What differs between a CPU and a GPU."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def rms_norm(x: Tensor, eps: float) -> Tensor:
    """Scale the last dimension to a root mean square of 1, in the dtype of ``x``."""
    if x.is_cuda:  # one kernel; autocast would run it in float32
        with torch.autocast("cuda", enabled=False):
            return F.rms_norm(x, x.shape[-1:], eps=eps)
    return x * ((x * x).mean(dim=-1, keepdim=True) + eps).rsqrt()


def has_native_bf16(device: torch.device) -> bool:
    """Whether ``device`` has bf16 instructions, without which bf16 is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def breaks_channels_last(model: nn.Module) -> bool:
    """Whether it has a thin, strided 1×1 convolution, whose gradient overruns oneDNN's memory."""
    return any(
        isinstance(layer, nn.Conv2d)
        and layer.kernel_size == (1, 1) != layer.stride
        and layer.in_channels < 16
        for layer in model.modules()
    )
