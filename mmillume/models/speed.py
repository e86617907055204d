"""Which parts of the fast path apply, given the config and the device."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import InitVar, dataclass

import torch

from mmillume.ops.cpu_kernels import cpu_kernels
from mmillume.ops.devices import has_native_bf16
from mmillume.ops.nms import triton_problem


@dataclass(frozen=True)
class Speed:
    """``model.speed``. Each part is used where it can be, unless it is set to False.

    ``micro_batches`` is the least number of parts that a batch is trained in, to save memory.
    """

    bf16: bool = True
    channels_last: bool = True
    fused_optimizer: bool = True
    cpu_kernels: bool = True
    graph: bool = True
    micro_batches: int = 1
    # These have no effect, but the configs within older checkpoints may name them.
    keep_heap: InitVar[object] = None
    compile: InitVar[object] = None
    bitmask_nms: InitVar[object] = None

    @property
    def memory_format(self) -> torch.memory_format:
        return torch.channels_last if self.channels_last else torch.contiguous_format

    def uses_bf16(self, device: torch.device) -> bool:
        return self.bf16 and has_native_bf16(device)

    def autocast(self, device: torch.device) -> torch.autocast:
        """bf16 where the device has it. Casts are not cached, which a graph could not replay."""
        kind = "cuda" if device.type == "cuda" else "cpu"
        return torch.autocast(kind, torch.bfloat16, self.uses_bf16(device), cache_enabled=False)

    def inference(self, device: torch.device) -> AbstractContextManager:
        """As ``autocast``, but a CPU stays in float32, to agree with the exported model."""
        if device.type != "cpu":
            return self.autocast(device)
        return cpu_kernels() if self.cpu_kernels else nullcontext()


def kernel_problem(device: torch.device) -> str | None:
    """Why graphs and their kernels cannot be used on ``device``, or None if they can."""
    return triton_problem(device) if device.type == "cuda" else "no GPU"
