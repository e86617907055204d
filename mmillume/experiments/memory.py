"""Counting a training step's GPU memory with no GPU, on tensors that have shapes but no values."""

import weakref
from collections.abc import Sequence
from typing import Any

import torch
from mmdet.registry import MODELS
from mmengine import Config
from mmengine.registry import DefaultScope
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode

import mmillume.plugin  # noqa: F401
from mmillume.errors import UserError
from mmillume.experiments.benchmark_images import configured_size
from mmillume.models.batch import Batch
from mmillume.models.speed import Speed
from mmillume.ops.boxes import Boxes
from mmillume.ops.graphs import graph_kernels, tensors_of
from mmillume.recipe.recipe import Recipe

CROWDED = 2048  # objects in the image that shows what a crowd costs


class _Peak(TorchDispatchMode):
    """The most bytes that the tensors made within the block hold at one time."""

    def __init__(self) -> None:
        super().__init__()
        self.live: dict[int, int] = {}
        self.now = self.peak = 0

    def __torch_dispatch__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = function(*args, **(kwargs or {}))
        if not any(returned.alias_info for returned in function._schema.returns):
            for storage in (tensor.untyped_storage() for tensor in tensors_of(result)):
                if id(storage) not in self.live:
                    self.live[id(storage)] = storage.nbytes()
                    self.now += storage.nbytes()
                    weakref.finalize(storage, self._free, id(storage))
            self.peak = max(self.peak, self.now)
        return result

    def _free(self, storage: int) -> None:
        self.now -= self.live.pop(storage)


class _CountedSpeed(Speed):
    """Takes ``bf16`` at its word, whatever this machine's CPU has."""

    def uses_bf16(self, device: torch.device) -> bool:
        return self.bf16


class StepMemory:
    """The memory of ``config``'s most costly kind of step, along the path that a GPU takes.

    Only tensors are counted, and not the workspaces of cuDNN and NMS, or CUDA's own context.
    """

    def __init__(self, config: Config) -> None:
        settings = dict(config.model, classes=config.model.classes or ("object",))
        with DefaultScope.overwrite_default_scope("mmdet"):
            self.model = MODELS.build(settings).train()
        if problem := self.model.head_problem():
            raise UserError(f"Memory can be counted only for batched heads, but {problem}.")
        self.recipe = Recipe(self.model, **{key: config.get(key) for key in Recipe.KEYS})
        if self.recipe.frozen is not None:
            self.recipe.frozen.once = self.model.backbone.recall = None  # as on a GPU
        self.recipe.partner = None  # it takes one image at a time, and needs no gradient
        loader = config.train_dataloader
        ratio = loader.sampler.get("ratio", (1, 1))
        self.images = [loader.batch_size * share // sum(ratio) for share in ratio]
        self.trained = _bytes([p for p in self.model.parameters() if p.requires_grad])
        networks: list = [
            self.model,
            self.recipe.referee,
            self.recipe.average and self.recipe.average.model,
        ]
        weights = [v for net in networks if net is not None for v in net.state_dict().values()]
        moments = 2 if "Adam" in config.optim_wrapper.optimizer.type else 1
        self.resting = _bytes(weights) + moments * self.trained

    def gib(self, size: tuple[int, int], slots: int, bf16: bool, parts: int = 1) -> float:
        """For (width, height) images with ``slots`` for labels, trained in ``parts``."""
        self.model.speed, teach = _CountedSpeed(bf16=bf16), self.recipe.teacher is not None
        source, target = (-(-count // parts) for count in self.images)
        divisor = self.model.data_preprocessor.pad_size_divisor
        width, height = (side + -side % divisor for side in size)
        with FakeTensorMode(allow_non_fake_inputs=True), graph_kernels(), _Peak() as counter:
            labels = torch.empty(source, slots, dtype=torch.long)
            batch = Batch(
                torch.empty(source + target, 3, height, width),
                torch.empty(source + target, 2, dtype=torch.long),
                Boxes(torch.empty(source, slots, 4), labels, torch.empty(source, slots)),
                torch.empty(()),
            )
            self.recipe.losses(self.recipe.prepare(batch, teach), teach)["loss"].backward()
            self.model.zero_grad()
        return (self.resting + counter.peak + (parts > 1) * self.trained) / 2**30


def _bytes(tensors: list[Tensor]) -> int:
    return sum({tensor.data_ptr(): tensor.nbytes for tensor in tensors}.values())


def count_memory(config: Config, image_sizes: Sequence[tuple[int, int]] = ()) -> dict[str, Any]:
    """GiB by precision: for a whole batch, for one with a crowded image, and for the least part.

    The batch holds all of the ``image_sizes``, as the network sees them.
    """
    widths, heights = zip(*(image_sizes or [configured_size(config)]))
    step, size = StepMemory(config), (max(widths), max(heights))
    least = min(count for count in step.images if count)
    cases = {"whole": (32, 1), "crowded": (CROWDED, 1), "split": (32, least)}
    return {"images": step.images, "size": size} | {
        f"{precision}_{case}_gib": step.gib(size, slots, precision == "bf16", parts)
        for precision in ("bf16", "float32")
        for case, (slots, parts) in cases.items()
    }


def format_memory(counted: dict[str, Any]) -> str:
    """A Markdown table of ``count_memory``'s results."""
    title = "{} + {} images of {}×{} (GiB)".format(*counted["images"], *counted["size"])
    rows = {
        "The whole batch": "whole",
        f"… with {CROWDED:,} objects in one image": "crowded",
        "In the most parts": "split",
    }
    return f"| {title} | bf16 | float32 |\n| --- | --- | --- |\n" + "\n".join(
        f"| {name} | {counted[f'bf16_{case}_gib']:.1f} | {counted[f'float32_{case}_gib']:.1f} |"
        for name, case in rows.items()
    )
