"""Replaying a function of fixed-shape tensors as CUDA graphs."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_map_only

from mmillume.ops import capture
from mmillume.ops.self_check import agree, describe, going_without
from mmillume.ops.snapshot import Snapshot

MAX_GRAPHS = 64
_HEADROOM = 1.25  # a new shape runs eagerly beside the graphs' pool, and needs about as much again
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

    def replay(self, inputs: Sequence[Any]) -> Any:
        for static, tensor in zip(self.inputs, tensors_of(inputs)):
            static.copy_(tensor)
        self.graph.replay()
        return self.result


class _Unfit(Exception):
    """Why graphs should not be used, though nothing failed."""


class GraphCache:
    """At most ``MAX_GRAPHS`` graphs, which share one memory pool.

    The first call with some shapes runs eagerly, which lets the libraries pick their kernels. The
    second is also captured. The third compares the graph with an eager run, on inputs that it has
    not seen. Later ones are replayed. Each call has the effect of doing the work exactly once.

    After any fault, or when memory runs short, ``problem`` says why all calls take the plain path.
    """

    def __init__(self) -> None:
        self.problem: str | None = None
        self._graphs: dict[Hashable, _Graph] = {}
        self._calls: Counter[Hashable] = Counter()
        self._pool_bytes = 0

    def __len__(self) -> int:
        return len(self._graphs)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return GraphCache, ()  # graphs point into their model's memory, so a copy starts empty

    def give_up(self, reason: str) -> None:
        """Free the graphs' memory, and make no more."""
        self.problem = reason
        self._graphs.clear()
        going_without("CUDA graphs", reason)

    def run[Result](
        self,
        function: Callable[..., Result],
        inputs: Sequence[Any],
        variant: Hashable = None,
        state: Sequence[Tensor] = (),
    ) -> Result:
        """Return ``function(*inputs)``, a tuple that holds only until the next call.

        Each input is a tensor, None or a tuple of such. ``variant`` stands for all else that
        changes what ``function`` does, and ``state`` is every tensor that it changes.
        """
        if self.problem is None:
            key = (variant, repr(tree_map_only(Tensor, lambda t: f"{t.shape}{t.dtype}", inputs)))
            self._calls[key] += 1
            first = tensors_of(inputs)[0]
            with torch.cuda.device_of(first), graph_kernels():
                if key in self._graphs and self._calls[key] > 3:
                    return self._graphs[key].replay(inputs)
                start = Snapshot(state, first.device)
                try:
                    return self._try(key, function, inputs, start)
                except Exception as error:  # one that is not the graph's comes again below
                    reason = str(error) if isinstance(error, _Unfit) else describe(error)
            self.give_up(reason)
            start.restore()
        return function(*inputs)

    def _try[Result](
        self, key: Hashable, function: Callable[..., Result], inputs: Sequence[Any], start: Snapshot
    ) -> Result:
        """Run eagerly, and take this key's graph one stage further."""
        capturing = self._calls[key] == 2 and len(self) < MAX_GRAPHS
        with capture.aside(), capture.no_waiting() if capturing else nullcontext():
            result = function(*inputs)
        if capturing:
            self._capture(key, function, inputs)
        elif key in self._graphs:
            expected = [*result, [tensor.clone() for tensor in start.tensors]]  # type: ignore[misc]
            start.restore()
            actual = [*self._graphs[key].replay(inputs), list(start.tensors)]
            if not all(map(agree, map(tensors_of, actual), map(tensors_of, expected))):
                raise _Unfit("a graph's results differ from the plain path's")
        return result

    def _capture(self, key: Hashable, function: Callable[..., Any], inputs: Sequence[Any]) -> None:
        with torch.inference_mode(False):
            static = tree_map_only(Tensor, torch.clone, inputs)
        sibling = next((known.graph for known in self._graphs.values()), None)
        graph, result, grown = capture.record(partial(function, *static), sibling)
        self._graphs[key] = _Graph(graph, tensors_of(static), result)
        self._pool_bytes += grown
        if capture.free_memory() < _HEADROOM * self._pool_bytes:
            raise _Unfit("too little GPU memory is left beside them")
