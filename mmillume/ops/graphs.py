"""Replaying a function of fixed-shape tensors as CUDA graphs."""

import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_map_only

MAX_GRAPHS = 64
Result = TypeVar("Result")
# Whether the code runs as a graph would: with fixed shapes, the Triton NMS and fused convolutions.
GRAPH_KERNELS = ContextVar("graph_kernels", default=False)


@contextmanager
def graph_kernels() -> Iterator[None]:
    """Set ``GRAPH_KERNELS`` within the block."""
    token = GRAPH_KERNELS.set(True)
    try:
        yield
    finally:
        GRAPH_KERNELS.reset(token)


def shapes_may_vary(tensor: Tensor) -> bool:
    """Whether work on ``tensor`` may look at its values and skip the rest, as suits a CPU."""
    return tensor.device.type == "cpu" and not GRAPH_KERNELS.get() and not torch.jit.is_tracing()


def tensors_of(tree: Any) -> list[Tensor]:
    """The tensors within nested tuples, lists and dicts."""
    return [leaf for leaf in tree_flatten(tree)[0] if isinstance(leaf, Tensor)]


class _Graph(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    result: Any


class GraphCache:
    """At most ``MAX_GRAPHS`` graphs, which share one memory pool.

    A call runs eagerly when its shapes are first seen, which lets the libraries pick their kernels.
    The second is captured, and later ones are replayed. Each call does the work exactly once.
    """

    def __init__(self) -> None:
        self._graphs: dict[Hashable, _Graph] = {}
        self._seen: set[Hashable] = set()

    def __len__(self) -> int:
        return len(self._graphs)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return GraphCache, ()  # graphs point into their model's memory, so a copy starts empty

    def run(
        self, function: Callable[..., Result], inputs: Sequence[Any], variant: Hashable = None
    ) -> Result:
        """Return ``function(*inputs)``. The result holds only until the next call.

        Each input is a tensor, None or a tuple of such.
        ``variant`` stands for everything but the inputs that changes what ``function`` does.
        """
        tensors = tensors_of(inputs)
        key = (variant, repr(tree_map_only(Tensor, lambda t: f"{t.shape}{t.dtype}", inputs)))
        with torch.cuda.device_of(tensors[0]), graph_kernels():
            if key not in self._graphs:
                if key not in self._seen or len(self) >= MAX_GRAPHS:
                    self._seen.add(key)
                    return _run_aside(function, inputs)
                self._graphs[key] = self._capture(function, inputs)
            graph = self._graphs[key]
            for static, tensor in zip(graph.inputs, tensors):
                static.copy_(tensor)
            graph.graph.replay()
        return graph.result

    def _capture(self, function: Callable[..., Any], inputs: Sequence[Any]) -> _Graph:
        graph = torch.cuda.CUDAGraph()
        with torch.inference_mode(False):
            static = tree_map_only(Tensor, torch.clone, inputs)
        pool = next(iter(self._graphs.values())).graph.pool() if self._graphs else None
        stream = _side_stream(torch.cuda.current_device())
        # "thread_local", as the loader's pinning thread keeps calling CUDA meanwhile.
        with torch.cuda.graph(graph, pool, stream, capture_error_mode="thread_local"):
            return _Graph(graph, tensors_of(static), function(*static))


@functools.cache
def _side_stream(device: int) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


def _run_aside(function: Callable[..., Result], inputs: Sequence[Any]) -> Result:
    """Run eagerly on the capturing stream, so that its workspaces exist before a capture."""
    main, side = torch.cuda.current_stream(), _side_stream(torch.cuda.current_device())
    side.wait_stream(main)
    with torch.cuda.stream(side):
        result = function(*inputs)
    main.wait_stream(side)
    return result
