"""One training step: forward and backward, as a CUDA graph where possible, then the update."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from mmengine.dist import all_reduce_params, get_rank
from torch import Tensor
from torch.nn.modules.batchnorm import _BatchNorm

from mmillume.engine.optimizer import GuardedOptimWrapper
from mmillume.models.batch import Batch
from mmillume.models.speed import kernel_problem
from mmillume.ops.boxes import EMPTY, Boxes
from mmillume.ops.graphs import MAX_GRAPHS, GraphCache
from mmillume.recipe.recipe import Recipe

COMPILE_FROM_STEPS = 15_000


class Canvas(NamedTuple):
    """The padded shape of a batch."""

    height: int
    width: int
    slots: int


class Canvases:
    """A few shapes to pad batches to, so that varied images need few graphs."""

    LIMIT = MAX_GRAPHS // 2  # each may be captured with and without the teacher
    MAX_WASTE = 1.25

    def __init__(self) -> None:
        self.known: list[Canvas] = []

    def fit(self, needed: Canvas) -> Canvas:
        """A known shape that holds ``needed`` with little waste, or else a new one."""
        roomy = [known for known in self.known if all(a >= b for a, b in zip(known, needed))]
        best = min(roomy, key=lambda known: (known.height * known.width, known.slots), default=None)
        full = len(self.known) >= self.LIMIT
        most = self.MAX_WASTE * needed.height * needed.width
        if best is not None and (full or best.height * best.width <= most):
            return best
        if not full:
            self.known.append(needed)
        return needed


class TrainingStep:
    """Trains on one batch from ``pack_batch`` at each call, without waiting for the device.

    Only forward and backward are captured. The exchange between ranks and the optimiser are a few
    kernels outside the graph, so any optimiser and any schedule work as they are.
    """

    def __init__(self, recipe: Recipe, optimizer: GuardedOptimWrapper, seed: int, max_steps: int):
        self.recipe, self.optimizer, self.seed, self.max_steps = recipe, optimizer, seed, max_steps
        self.model = model = recipe.model
        self.device = model.class_names.device
        self.graphs = None if model.graph_problem() else GraphCache()
        self._keeps_heap = model.speed.prepare_heap(self.device)
        self._canvases = Canvases()
        self._graph_gradients: list[Tensor] = []
        learning = [m for m in model.modules() if isinstance(m, _BatchNorm) and m.training]
        self._statistics = [b for m in learning for b in m.buffers() if b.is_floating_point()]
        wanted = model.speed.compile
        wanted = max_steps >= COMPILE_FROM_STEPS if wanted is None else wanted
        blocks = list(model.neck.blocks) if wanted and not kernel_problem(self.device) else []
        self._compiled = {block: torch.compile(block.forward, dynamic=False) for block in blocks}
        self._compiled_for: tuple[int, int] | None = None

    def describe(self) -> str:
        """Which parts of the fast path are in use."""
        speed, heads = self.model.speed, self.model.head_problem()
        parts = {
            "batched heads": not heads,
            "bf16": speed.uses_bf16(self.device),
            "channels-last": speed.channels_last,
            "fused optimiser": self.optimizer.fused,
            **({"kept heap": self._keeps_heap} if self.device.type == "cpu" else {}),
            "CUDA graph": self.graphs is not None,
            "torch.compile": bool(self._compiled),
        }
        reasons = {"batched heads": heads, "CUDA graph": self.model.graph_problem()}
        used = [name for name, on in parts.items() if on]
        unused = [n + (f" ({reasons[n]})" if n in reasons else "") for n in parts if n not in used]
        return f"Fast path: {', '.join(used) or 'none'}. Not in use: {', '.join(unused) or 'none'}."

    def __call__(self, data: dict, step: int) -> tuple[list[str], Tensor]:
        """Return the names of the scalars to log, and their values on the device."""
        self._reseed(step)
        progress = step / self.max_steps
        teach = self.recipe.teaches(progress)
        before = [statistic.clone() for statistic in self._statistics]
        batch = self.recipe.prepare(self._upload(data, progress), teach)
        function = partial(self._gradients, teach)
        with self._compiled_blocks(batch.images):
            if self.graphs is None:
                names, values, gradients = function(batch)
            else:
                names, values, gradients = self.graphs.run(function, [batch], teach)

        all_reduce_params(
            [values, *gradients, *self._statistics, *self.recipe.statistics()], op="mean"
        )
        norm = self.optimizer.step(values[0], gradients)
        for statistic, old in zip(self._statistics, before):
            statistic.copy_(torch.where((norm + values[0]).isfinite(), statistic, old))
        if self.recipe.average is not None:
            self.recipe.average.update(step, self.max_steps)
        return [*names, "grad_norm"], torch.cat([values, norm[None]])

    def _reseed(self, step: int) -> None:
        """Make the step's random draws a function of its number, so that a resume repeats them."""
        seed = int(np.random.SeedSequence([self.seed, get_rank(), step]).generate_state(1)[0])
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            torch.cuda.manual_seed(seed)

    def _upload(self, data: dict, progress: float) -> Batch:
        """The batch, on the device and padded to a canvas."""
        tensors = (data["pixels"], data["sizes"], *data["truth"])
        pixels, sizes, xyxy, labels, scores = (
            t.to(self.device, non_blocking=True) for t in tensors
        )
        height, width = pixels.shape[2:]
        divisor = self.model.data_preprocessor.pad_size_divisor
        canvas = Canvas(height + -height % divisor, width + -width % divisor, labels.shape[1])
        if self.graphs is not None:
            canvas = self._canvases.fit(canvas)
        if spare := canvas.slots - labels.shape[1]:
            xyxy, scores = F.pad(xyxy, (0, 0, 0, spare)), F.pad(scores, (0, spare))
            labels = F.pad(labels, (0, spare), value=EMPTY)
        pixels = F.pad(pixels, (0, canvas.width - width, 0, canvas.height - height))
        in_target = data.get("in_target")
        return Batch(
            self.model.normalise(pixels, sizes),
            sizes,
            Boxes(xyxy, labels, scores),
            torch.full((), progress, device=self.device),
            in_target=None if in_target is None else in_target.to(self.device, non_blocking=True),
        )

    @contextmanager
    def _compiled_blocks(self, pixels: Tensor) -> Iterator[None]:
        """Use the compiled SAFM blocks for the first image shape; each more would cost as much."""
        shape = (pixels.shape[2], pixels.shape[3])
        self._compiled_for = self._compiled_for or shape
        with ExitStack() as stack:
            for block, forward in self._compiled.items() if shape == self._compiled_for else ():
                block.forward = forward
                stack.callback(delattr, block, "forward")
            yield

    def _gradients(self, teach: bool, batch: Batch) -> tuple[list[str], Tensor, list[Tensor]]:
        scalars = self.recipe.losses(batch, teach)
        scalars["loss"].backward()
        parameters = self.optimizer.parameters
        gradients = [torch.zeros_like(p) if p.grad is None else p.grad for p in parameters]
        self.optimizer.zero_grad()
        if batch.images.is_cuda and torch.cuda.is_current_stream_capturing():
            # Later graphs write into the first one's gradients, instead of each keeping its own.
            if self._graph_gradients:
                torch._foreach_copy_(self._graph_gradients, gradients)
            gradients = self._graph_gradients = self._graph_gradients or gradients
        return list(scalars), torch.stack([v.detach().float() for v in scalars.values()]), gradients
