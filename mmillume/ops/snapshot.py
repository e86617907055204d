"""Undoing a computation, so that it can run again as if for the first time."""

from collections.abc import Sequence

import torch
from torch import Tensor


class Snapshot:
    """The present values of some tensors, and the state of the random generators."""

    def __init__(self, tensors: Sequence[Tensor], device: torch.device) -> None:
        self.tensors, self.values = tensors, [tensor.clone() for tensor in tensors]
        self._device, self._on_host = device, torch.get_rng_state()
        self._on_gpu = torch.cuda.get_rng_state(device) if device.type == "cuda" else None

    def restore(self) -> None:
        for tensor, value in zip(self.tensors, self.values):
            tensor.copy_(value)
        torch.set_rng_state(self._on_host)
        if self._on_gpu is not None:
            torch.cuda.set_rng_state(self._on_gpu, self._device)
