"""Source and target images in one stream of batches."""

import itertools
import random
from collections.abc import Iterator, Sequence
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

from mmillume.errors import UserError
from mmillume.ops.boxes import IGNORED, Boxes

SOURCE, TARGET = "source", "target"


class Draw(NamedTuple):
    """One sample of the stream, with the seed for any random transform of it."""

    item: int
    seed: int


@DATASETS.register_module()
class PairedDataset(Dataset):
    """The source's items, then the target's. Labels that the target may have are removed."""

    def __init__(self, source: dict | Dataset, target: dict | Dataset | None = None) -> None:
        self.source: Any = DATASETS.build(source) if isinstance(source, dict) else source
        self.target: Any = DATASETS.build(target) if isinstance(target, dict) else target

    @property
    def metainfo(self) -> dict:
        return self.source.metainfo

    @property
    def lengths(self) -> tuple[int, int]:
        return len(self.source), 0 if self.target is None else len(self.target)

    def __len__(self) -> int:
        return sum(self.lengths)

    def __getitem__(self, index: int | Draw) -> dict:
        if isinstance(index, Draw):  # so that no result depends on which worker loads it, or when
            random.seed(index.seed)
            np.random.seed(index.seed)
            index = index.item
        in_target = index >= len(self.source)
        item = self.target[index - len(self.source)] if in_target else self.source[index]
        sample = item["data_samples"]
        if in_target:
            sample = DetDataSample(metainfo=sample.metainfo)
        sample.set_metainfo({"domain": TARGET if in_target else SOURCE})
        return {"inputs": item["inputs"], "data_samples": sample}


@DATA_SAMPLERS.register_module()
class PairedSampler(Sampler):
    """An endless stream: ``ratio[0]`` source samples, ``ratio[1]`` target samples, and so on.

    Each domain has its own shuffle for each pass, dealt out among the ranks. The stream is a pure
    function of the seed, so ``seek`` jumps to any position at no cost.
    """

    def __init__(
        self, dataset: PairedDataset, ratio: Sequence[int] = (1, 1), seed: int | None = None
    ) -> None:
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
        streams = [self._stream(domain, rounds * self.ratio[domain]) for domain in (0, 1)]
        pattern = [streams[0]] * self.ratio[0] + [streams[1]] * self.ratio[1]
        return itertools.islice(map(next, itertools.cycle(pattern)), skipped, None)

    def _stream(self, domain: int, start: int) -> Iterator[Draw]:
        length, offset = self.lengths[domain], domain * self.lengths[0]
        first_pass, place = divmod(start * self.world_size + self.rank, length)
        for number in itertools.count(first_pass):
            generator = np.random.default_rng([self.seed, domain, number])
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
    """Collate, in the loader's worker, into a few tensors, with the source's images first.

    Returns ``pixels`` (N, 3, H, W) as loaded and zero-padded, ``sizes`` (N, 2), the source's
    ``truth``, and the images' ``paths``.
    """
    items = sorted(items, key=lambda item: item["data_samples"].domain == TARGET)
    images: list[Tensor] = [item["inputs"] for item in items]
    samples = [item["data_samples"] for item in items]
    sizes = torch.tensor([image.shape[1:] for image in images])
    pixels = images[0].new_zeros(len(images), 3, *sizes.amax(dim=0).tolist())
    for canvas, image in zip(pixels, images):
        canvas[:, : image.shape[1], : image.shape[2]] = image
    return {
        "pixels": pixels,
        "sizes": sizes,
        "truth": pack_labels([sample for sample in samples if sample.domain == SOURCE]),
        "paths": [str(sample.get("img_path")) for sample in samples],
    }
