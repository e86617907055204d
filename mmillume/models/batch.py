"""A training batch as a few tensors, and its conversions to and from MMDetection's samples."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData
from torch import Tensor

from mmillume.ops.boxes import EMPTY, Boxes


class Batch(NamedTuple):
    """N images, the ``num_source`` labelled ones first."""

    images: Tensor  # (N, 3, H, W) normalised, zero where padded
    sizes: Tensor  # (N, 2) unpadded height and width
    truth: Boxes  # labels of the source images
    progress: Tensor  # the share of the schedule done, a scalar
    pseudo: Boxes | None = None  # a teacher's labels of the target images
    masked: Tensor | None = None  # (N,) images whose blanked blocks would give their domain away
    in_target: Tensor | None = None  # (N,) each image's domain, if some labelled ones are target's
    frozen: Tensor | None = None  # (N, C, h, w) a frozen trunk's features, computed once
    queries: Tensor | None = None  # what a partner's ``look`` gave for the unlabelled images

    @property
    def num_source(self) -> int:
        return len(self.truth.labels)


def image_sizes(samples: Sequence[DetDataSample], device: torch.device) -> Tensor:
    """The unpadded sizes (N, 2) of the samples' images."""
    return torch.tensor([sample.img_shape[:2] for sample in samples]).to(device, non_blocking=True)


def to_samples(sizes: Tensor, truth: Boxes | None = None) -> list[DetDataSample]:
    """Samples for a stock head. It has one kind of ignore region, so unsure boxes become those."""
    samples = [
        DetDataSample(metainfo={"img_shape": tuple(size), "pad_shape": tuple(size)})
        for size in sizes.tolist()
    ]
    if truth is not None:
        for sample, xyxy, labels in zip(samples, truth.xyxy, truth.labels):
            objects = (labels >= 0).nonzero()[:, 0]
            sample.gt_instances = InstanceData(bboxes=xyxy[objects], labels=labels[objects])
            sample.ignored_instances = InstanceData(bboxes=xyxy[labels < EMPTY])
    return samples


def to_instances(boxes: Boxes) -> list[InstanceData]:
    """Each image's proposals or detections, without the padding that follows them."""
    counts = (boxes.labels >= 0).sum(dim=1).tolist()
    return [
        InstanceData(bboxes=xyxy[:count], labels=labels[:count], scores=scores[:count])
        for xyxy, labels, scores, count in zip(*boxes, counts)
    ]


def from_instances(images: Sequence[InstanceData]) -> Boxes:
    """Pad a stock head's proposals or detections."""
    fields = [(found.bboxes, found.labels, found.scores) for found in images]
    return Boxes.pad(fields, max(1, *map(len, images)))
