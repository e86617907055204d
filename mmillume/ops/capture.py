"""The calls to CUDA behind ``ops.graphs``. All work on the current device."""

import functools
import gc
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch


@functools.cache
def _side_stream(device: int) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


@contextmanager
def aside() -> Iterator[None]:
    """Run the block on the capturing stream, so that its workspaces exist before a capture."""
    main, side = torch.cuda.current_stream(), _side_stream(torch.cuda.current_device())
    side.wait_stream(main)
    try:
        with torch.cuda.stream(side):
            yield
    finally:
        main.wait_stream(side)


@contextmanager
def no_waiting() -> Iterator[None]:
    """Raise if the block waits for the device. In a capture, that would do lasting harm."""
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that the mode is a prototype
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(before)


def record(function: Callable[[], Any], sibling: Any) -> tuple[Any, Any, int]:
    """Capture ``function`` in the memory pool of the graph ``sibling``, if there is one.

    Returns the graph, the result that each replay fills, and the bytes by which the pool grew.
    """
    graph, collecting = torch.cuda.CUDAGraph(), gc.isenabled()
    pool = None if sibling is None else sibling.pool()
    stream = _side_stream(torch.cuda.current_device())
    gc.disable()  # to free another graph, such as an old runner's, would break the capture
    try:
        # The outer block puts the stream back even if the capture cannot end.
        # "thread_local", as the loader's pinning thread keeps calling CUDA meanwhile.
        with aside(), torch.cuda.graph(graph, pool, stream, capture_error_mode="thread_local"):
            before = torch.cuda.memory_reserved()
            result = function()
    finally:
        if collecting:
            gc.enable()
    return graph, result, torch.cuda.memory_reserved() - before


def free_memory() -> int:
    """The bytes that this process can still get, once its cache is handed back."""
    torch.cuda.empty_cache()
    free, total = torch.cuda.mem_get_info()
    share = getattr(torch.cuda, "get_per_process_memory_fraction", lambda: 1.0)()
    return min(free, int(share * total) - torch.cuda.memory_reserved())
