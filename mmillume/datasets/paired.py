"""Source and target images in one stream of batches."""

import inspect
import itertools
import random
from collections.abc import Iterator, Sequence
from fractions import Fraction
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from mmdet.registry import DATA_SAMPLERS, DATASETS
from mmdet.structures import DetDataSample
from mmdet.structures.bbox import get_box_tensor
from mmengine.dist import get_dist_info, sync_random_seed
from mmengine.registry import FUNCTIONS
from torch import Tensor
from torch.utils.data import Dataset, Sampler

from mmillume.datasets.base import ImageFiles
from mmillume.datasets.labelled import LabelledImages
from mmillume.errors import UserError
from mmillume.ops.boxes import IGNORED, Boxes

SOURCE, TARGET = "source", "target"
_SOURCE, _UNLABELLED, _LABELLED = range(3)  # the parts of a PairedDataset
_NOT_ARGUMENTS = {"type", "_scope_"}


class Draw(NamedTuple):
    """One sample of the stream, with the seed for any random transform of it."""

    item: int
    seed: int


@DATASETS.register_module()
class PairedDataset(Dataset):
    """The source's items, then the target's, then those of ``target_labels``.

    Labels that ``target`` may have are removed. ``target_labels`` are target images whose labels
    the user hands over for training. A frame that is cut up has an item for each window it fills.
    """

    def __init__(
        self,
        source: dict | Dataset,
        target: dict | Dataset | None = None,
        target_labels: dict | Dataset | None = None,
    ) -> None:
        self.source = _build("source", source)
        self.target = None if target is None else _build("target", target)
        self.target_labels = (
            None if target_labels is None else _build("target_labels", target_labels)
        )
        if isinstance(self.target, LabelledImages) and getattr(self.target.prepare, "tile", None):
            raise UserError(
                "A target that is cut into windows must be UnlabelledImages, or its labels would "
                "choose the windows."
            )

    @property
    def metainfo(self) -> dict:
        if self.target_labels is None:
            return self.source.metainfo
        return self.source.metainfo | {"target_labels": len(self.target_labels)}

    @cached_property
    def _images(self) -> list[np.ndarray]:
        """For each of the three datasets, the image of each item."""
        counts = [
            part.windows() if isinstance(part, ImageFiles) else np.ones(len(part or ()), int)
            for part in (self.source, self.target, self.target_labels)
        ]
        return [np.repeat(np.arange(len(count)), count) for count in counts]

    @property
    def lengths(self) -> tuple[int, ...]:
        return tuple(map(len, self._images))

    def __len__(self) -> int:
        return sum(self.lengths)

    def __getitem__(self, index: int | Draw) -> dict:
        if isinstance(index, Draw):  # so that no result depends on which worker loads it, or when
            random.seed(index.seed)
            np.random.seed(index.seed)
            index = index.item
        part = int(np.searchsorted(np.cumsum(self.lengths), index, side="right"))
        dataset: Any = (self.source, self.target, self.target_labels)[part]
        item = dataset[int(self._images[part][index - sum(self.lengths[:part])])]
        if not (isinstance(item, dict) and "data_samples" in item):
            raise UserError(
                "A training pipeline must keep every image, and end with PackDetInputs."
            )
        sample = item["data_samples"]
        if part == _UNLABELLED:
            sample = DetDataSample(metainfo=sample.metainfo)
        # Labelled target images travel with the source's, and only `in_target` tells them apart.
        sample.set_metainfo({"domain": TARGET if part == _UNLABELLED else SOURCE})
        if self.target_labels is not None:
            sample.set_metainfo({"in_target": part != _SOURCE})
        return {"inputs": item["inputs"], "data_samples": sample}


def _build(key: str, dataset: Any) -> Any:
    """Build one part of a ``PairedDataset``, unless it is built, and name a mistake in it."""
    key = f"train_dataloader.dataset.{key}"
    if isinstance(dataset, Dataset) or (isinstance(dataset, list) and _are_items(dataset)):
        return dataset
    if not (isinstance(dataset, dict) and "type" in dataset):
        raise UserError(
            f"{key} must be a dataset, dict(type=..., ...), and not {dataset!r:.80}. "
            "`mmillume new_config` writes one."
        )
    kind = DATASETS.get(dataset["type"]) if isinstance(dataset["type"], str) else dataset["type"]
    if kind is None:
        raise UserError(f"{key}: there is no dataset of the type {dataset['type']!r}.")
    try:
        inspect.signature(kind).bind(**{k: dataset[k] for k in dataset.keys() - _NOT_ARGUMENTS})
    except TypeError as error:
        raise UserError(f"{key}: {kind.__name__} {error}.") from None
    return DATASETS.build(dataset)


def _are_items(items: list) -> bool:
    return all(isinstance(item, dict) and "inputs" in item for item in items)


def labelled_share(lengths: Sequence[int]) -> Fraction:
    """The share of the labelled draws that go to the target, given ``PairedDataset.lengths``.

    Twenty images get a third, and 40 or more a half, unless they outnumber the source's.
    """
    source, _, labelled = lengths
    few = min(Fraction(labelled, labelled + 40), Fraction(1, 2))
    return max(few, Fraction(labelled, max(1, labelled + source)))


@DATA_SAMPLERS.register_module()
class PairedSampler(Sampler):
    """An endless stream: ``ratio[0]`` labelled samples, ``ratio[1]`` unlabelled ones, and so on.

    The labelled ones are the source's, but for ``labelled_share`` of them. Each dataset has its own
    shuffle for each pass, dealt out among the ranks. The stream is a pure function of the seed, so
    ``seek`` jumps to any position at no cost.
    """

    def __init__(
        self, dataset: PairedDataset, ratio: Sequence[int] = (1, 1), seed: int | None = None
    ) -> None:
        if not hasattr(dataset, "lengths"):
            raise UserError("PairedSampler needs train_dataloader.dataset.type='PairedDataset'.")
        for domain, length, share in zip((SOURCE, TARGET), dataset.lengths, ratio):
            if share and not length:
                raise UserError(f"There are no {domain} images: set dataset.{domain}.")
        self.lengths, self.ratio = dataset.lengths, tuple(ratio)
        self.seed = sync_random_seed() if seed is None else seed
        self.rank, self.world_size = get_dist_info()
        self.position = 0

    def seek(self, position: int) -> None:
        """Start the next iteration after this rank's first ``position`` samples."""
        self.position = position

    def __len__(self) -> int:
        return sum(self.lengths)

    def __iter__(self) -> Iterator[Draw]:
        rounds, skipped = divmod(self.position, sum(self.ratio))
        labelled = self._labelled(rounds * self.ratio[0])
        unlabelled = self._stream(_UNLABELLED, rounds * self.ratio[1])
        pattern = [labelled] * self.ratio[0] + [unlabelled] * self.ratio[1]
        return itertools.islice(map(next, itertools.cycle(pattern)), skipped, None)

    def _labelled(self, start: int) -> Iterator[Draw]:
        """The source's stream, with the labelled target images spread evenly through it."""
        share = labelled_share(self.lengths)
        taken = int(start * share)
        source, target = self._stream(_SOURCE, start - taken), self._stream(_LABELLED, taken)
        for number in itertools.count(start):
            yield next(target if int((number + 1) * share) > int(number * share) else source)

    def _stream(self, part: int, start: int) -> Iterator[Draw]:
        length, offset = self.lengths[part], sum(self.lengths[:part])
        first_pass, place = divmod(start * self.world_size + self.rank, length)
        for number in itertools.count(first_pass):
            generator = np.random.default_rng([self.seed, part, number])
            order, seeds = generator.permutation(length), generator.integers(2**32, size=length)
            while place < length:
                yield Draw(offset + int(order[place]), int(seeds[place]))
                place += self.world_size
            place -= length


def pack_labels(samples: Sequence[DetDataSample]) -> Boxes:
    """Pad the samples' objects and ignore regions to 32, 128, 512, ... slots; none is dropped."""
    images = []
    for sample in samples:
        xyxy, labels = get_box_tensor(sample.gt_instances.bboxes), sample.gt_instances.labels
        if len(ignored := sample.get("ignored_instances", ())):
            xyxy = torch.cat([xyxy, get_box_tensor(ignored.bboxes)])
            labels = torch.cat([labels, labels.new_full((len(ignored),), IGNORED)])
        images.append((xyxy, labels, torch.ones_like(labels)))
    slots = 32
    while slots < max(len(labels) for _, labels, _ in images):
        slots *= 4
    return Boxes.pad(images, slots)


@FUNCTIONS.register_module()
def pack_batch(items: Sequence[dict]) -> dict[str, Any]:
    """Collate, in the loader's worker, into a few tensors, with the labelled images first.

    Returns ``pixels`` (N, 3, H, W) as loaded and zero-padded, ``sizes`` (N, 2), the labelled
    images' ``truth``, and the images' ``paths``, with the corner of any window. If the dataset has
    labelled target images, ``in_target`` (N,) gives each image's domain.
    """
    items = sorted(items, key=lambda item: item["data_samples"].domain == TARGET)
    images: list[Tensor] = [item["inputs"] for item in items]
    samples = [item["data_samples"] for item in items]
    sizes = torch.tensor([image.shape[1:] for image in images])
    pixels = images[0].new_zeros(len(images), 3, *sizes.amax(dim=0).tolist())
    for canvas, image in zip(pixels, images):
        canvas[:, : image.shape[1], : image.shape[2]] = image
    data = {
        "pixels": pixels,
        "sizes": sizes,
        "truth": pack_labels([sample for sample in samples if sample.domain == SOURCE]),
        "paths": [_name(sample) for sample in samples],
    }
    if "in_target" in samples[0]:
        data["in_target"] = torch.tensor([sample.in_target for sample in samples])
    return data


def _name(sample: DetDataSample) -> str:
    corner = sample.get("corner")
    return str(sample.get("img_path")) + (f" at {corner[0]},{corner[1]}" if corner else "")
