"""One training step: forward and backward, as a CUDA graph where possible, then the update."""

from functools import partial
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from mmengine.dist import all_reduce_params, get_rank, get_world_size
from mmengine.logging import MMLogger
from torch import Tensor
from torch.nn.modules.batchnorm import _BatchNorm

from mmillume.engine.canvas import Canvas, Canvases
from mmillume.engine.optimizer import GuardedOptimWrapper, total_norm
from mmillume.errors import SHOWN, UserError
from mmillume.models.batch import Batch
from mmillume.ops.boxes import EMPTY, Boxes
from mmillume.ops.graphs import GraphCache
from mmillume.ops.snapshot import Snapshot
from mmillume.recipe.recipe import Recipe


class _Outcome(NamedTuple):
    """What the forward and backward passes give."""

    names: list[str]
    loss: Tensor  # on its own, so that larger scalars cannot hide it when a graph is checked
    values: Tensor
    gradients: list[Tensor]


class TrainingStep:
    """Trains on one batch from ``pack_batch`` at each call, without waiting for the device.

    Only forward and backward are captured. The exchange between ranks and the optimiser are a few
    kernels outside the graph, so any optimiser and any schedule work as they are.

    When the GPU's memory runs out, the step is undone and taken again: first without graphs, and
    then in more ``parts``, whose gradients are averaged as those of several ranks would be.
    """

    def __init__(self, recipe: Recipe, optimizer: GuardedOptimWrapper, seed: int, max_steps: int):
        self.recipe, self.optimizer, self.seed, self.max_steps = recipe, optimizer, seed, max_steps
        self.model = model = recipe.model
        self.device = model.class_names.device
        self.graphs = GraphCache()
        self.graphs.problem = model.graph_problem()
        self.parts = max(1, model.speed.micro_batches)
        self.rehearses = self.device.type == "cuda" and recipe.teaches(1.0)
        self.finite_here: Tensor | None = None  # this rank's last step, if there are several
        self._canvases = Canvases()
        self._graph_gradients: list[Tensor] = []
        learning = [m for m in model.modules() if isinstance(m, _BatchNorm) and m.training]
        self._statistics = [b for m in learning for b in m.buffers() if b.is_floating_point()]
        self._counters = [b for m in learning for b in m.buffers() if not b.is_floating_point()]

    def describe(self) -> str:
        """Which parts of the fast path are in use."""
        speed, heads = self.model.speed, self.model.head_problem()
        parts = {
            "batched heads": not heads,
            "bf16": speed.uses_bf16(self.device),
            "channels-last": speed.channels_last,
            "fused optimiser": self.optimizer.fused,
            "CUDA graph": not self.graphs.problem,
        }
        reasons = {"batched heads": heads, "CUDA graph": self.graphs.problem}
        used = [name for name, on in parts.items() if on]
        unused = [n + (f" ({reasons[n]})" if n in reasons else "") for n in parts if n not in used]
        return f"Fast path: {', '.join(used) or 'none'}. Not in use: {', '.join(unused) or 'none'}."

    def __call__(self, data: dict, step: int) -> tuple[list[str], Tensor]:
        """Return the names of the scalars to log, and their values on the device."""
        self._reseed(step)
        progress = step / self.max_steps
        teach, start = self.recipe.teaches(progress), Snapshot(self._state(), self.device)
        names, _, values, gradients = self._within_memory(data, progress, teach, start)
        if get_world_size() > 1:
            self.finite_here = (values[0] + total_norm(gradients)).isfinite()
        all_reduce_params(
            [values, *gradients, *self._statistics, *self.recipe.statistics()], op="mean"
        )
        norm = self.optimizer.step(values[0], gradients)
        for statistic, old in zip(self._statistics, start.values):
            statistic.copy_(torch.where((norm + values[0]).isfinite(), statistic, old))
        if self.recipe.average is not None:
            self.recipe.average.update(step, self.max_steps)
        values = torch.cat([values, norm[None]])
        del gradients
        if self.rehearses and not teach:  # meet the teacher's memory now, not a third of the way in
            self.rehearses, start = False, Snapshot(self._state(), self.device)
            self._within_memory(data, progress, True, start)
            start.restore()
        return [*names, "grad_norm"], values

    def _state(self) -> list[Tensor]:
        """Every tensor that the forward pass changes."""
        return [*self._statistics, *self._counters, *self.recipe.statistics()]

    def _within_memory(self, data: dict, progress: float, teach: bool, start: Snapshot) -> _Outcome:
        labelled = len(data["truth"].labels)
        data = data if self.recipe.reads_target(teach) else _labelled(data)
        most = min(labelled, len(data["sizes"]) - labelled or labelled)
        while True:
            try:
                return self._mean(self._upload(data, progress), teach, min(self.parts, most))
            except torch.cuda.OutOfMemoryError:
                pass  # the error holds the failed step's tensors until this block ends
            self.optimizer.zero_grad()
            self._graph_gradients = []
            if not self.graphs.problem:
                self.graphs.give_up("the GPU's memory ran out")
            elif self.parts < most:
                self.parts = min(2 * self.parts, most)
                line = f"To fit the GPU, each batch is trained in {self.parts} parts."
                MMLogger.get_current_instance().info(line, extra=SHOWN)
            else:
                height, width = data["pixels"].shape[2:]
                raise UserError(
                    f"The GPU's memory is too small even for one image of each domain at {width}×"
                    f"{height}. Free it of other programs, lower PrepareImage's short_side and "
                    "long_side, or choose a smaller model."
                )
            torch.cuda.empty_cache()
            start.restore()

    def _mean(self, batch: Batch, teach: bool, parts: int) -> _Outcome:
        if parts == 1:
            return self._run(batch, teach)
        totals: list[Tensor] = []
        for index in range(parts):
            part = _part(batch, index, parts)
            names, loss, values, gradients = self._run(part, teach)
            totals = totals or list(map(torch.zeros_like, [loss, values, *gradients]))
            share = part.num_source / batch.num_source
            torch._foreach_add_(totals, [loss, values, *gradients], alpha=share)
            del gradients
        return _Outcome(names, totals[0], totals[1], totals[2:])

    def _run(self, batch: Batch, teach: bool) -> _Outcome:
        batch = self.recipe.prepare(batch, teach)
        return self.graphs.run(partial(self._gradients, teach), [batch], teach, self._state())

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
        if not self.graphs.problem:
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

    def _gradients(self, teach: bool, batch: Batch) -> _Outcome:
        self.optimizer.zero_grad()  # of an attempt that failed
        if self.graphs.problem:
            self._graph_gradients = []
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
        values = torch.stack([value.detach().float() for value in scalars.values()])
        return _Outcome(list(scalars), values[0], values, gradients)


def _labelled(data: dict) -> dict:
    """The labelled images as one domain, padded as they would be on their own."""
    sizes = data["sizes"][: len(data["truth"].labels)]
    height, width = sizes.amax(dim=0).tolist()
    pixels = data["pixels"][: len(sizes), :, :height, :width]
    return {"pixels": pixels, "sizes": sizes, "truth": data["truth"]}


def _part(batch: Batch, index: int, parts: int) -> Batch:
    """Every ``parts``-th labelled and unlabelled image of an uploaded batch, from ``index`` on."""
    some = slice(index, None, parts)

    def pick(values: Tensor) -> Tensor:
        return torch.cat([values[: batch.num_source][some], values[batch.num_source :][some]])

    return batch._replace(
        images=pick(batch.images),
        sizes=pick(batch.sizes),
        truth=batch.truth.images(some),
        in_target=None if batch.in_target is None else pick(batch.in_target),
    )
