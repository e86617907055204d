"""MMEngine saves its logs in a checkpoint as objects, which a safe load refuses."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch

_IN_LOGS = (
    "mmengine.logging.history_buffer.HistoryBuffer",
    "builtins.getattr",
    "numpy.ndarray",
    "numpy.dtype",
    *(
        f"numpy.{core}.multiarray.{f}"
        for core in ("core", "_core")
        for f in ("_reconstruct", "scalar")
    ),
)


class _Skipped:
    """Takes the place of each of those objects, so that none of their code runs."""

    def __init__(self, *arguments: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        pass


def skipping_logs() -> AbstractContextManager:
    """Within the block, ``torch.load(weights_only=True)`` passes over MMEngine's logs."""
    if torch.__version__ < "2.6":  # which cannot be told to
        return nullcontext()
    return torch.serialization.safe_globals([(_Skipped, name) for name in _IN_LOGS])
