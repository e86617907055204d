"""Running a frozen network on each image only once."""

import hashlib
from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmillume import __version__
from mmillume.datasets.cache import DiskCache


class Once:
    """Keeps what ``function`` makes of one image (1, 3, H, W), for later steps and runs.

    The result is found by the image's pixels, the ``network``'s weights and the ``settings``, so it
    is the one that ``function`` would give. It is of the ``dtype`` given.
    """

    def __init__(
        self,
        function: Callable[[Tensor], Tensor],
        network: nn.Module,
        settings: object,
        dtype: torch.dtype,
    ) -> None:
        self.function, self.dtype, self.cache = function, dtype, DiskCache("frozen-networks")
        # Rounded, as a model that is set up for fast inference holds them.
        weights = [_digest(value.bfloat16()) for value in network.state_dict().values()]
        self.key = hashlib.sha256(repr((__version__, weights, settings, dtype)).encode()).digest()

    def __call__(self, image: Tensor) -> Tensor:
        kept = self.cache.fetch(
            (self.key, _digest(image)), lambda: _bytes(self.function(image).to(self.dtype))
        )
        return torch.from_numpy(kept).view(self.dtype).to(image.device, non_blocking=True)

    def cells(self, images: Tensor, sizes: Tensor, block: int, grid: list[int]) -> Tensor:
        """Features (N, C, *grid) that span padded ``images``, if the function's are (1, h, w, C).

        Each image is cut to its size in whole ``block``s, so that its batch does not matter.
        """
        parts = []
        for image, (height, width) in zip(images, (sizes + -sizes % block).tolist()):
            own = self(image[None, :, :height, :width])
            parts.append(F.pad(own, (0, 0, 0, grid[1] - own.shape[2], 0, grid[0] - own.shape[1])))
        return torch.cat(parts).permute(0, 3, 1, 2)


def _bytes(tensor: Tensor) -> np.ndarray:
    packed = torch.atleast_1d(tensor).clone(memory_format=torch.contiguous_format)
    return packed.view(torch.uint8).cpu().numpy()  # numpy has no bf16


def _digest(tensor: Tensor) -> tuple[torch.Size, bytes]:
    return tensor.shape, hashlib.sha256(_bytes(tensor).data).digest()
