"""Feature vectors of sampled images and of the objects in them."""

import bisect
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from mmillume.analysis.domains import Domain, on_image, to_input
from mmillume.inference.arguments import THRESHOLD
from mmillume.ops.boxes import Boxes


class Sampling(NamedTuple):
    """How many images a domain, and objects a class and domain, are drawn."""

    images: int = 500
    per_class: int = 100
    threshold: float = THRESHOLD  # the least score of a detection that stands in for a label
    seed: int = 0


class Features(NamedTuple):
    """What one model makes of one domain."""

    images: np.ndarray  # (N, C) the backbone's last output, averaged over the image
    image_paths: list[str]
    instances: np.ndarray  # (M, D) the box head's last hidden layer
    labels: np.ndarray  # (M,)
    instance_paths: list[str]
    labelled: bool  # whether the instances are labelled objects, not the model's detections


class _Instance(NamedTuple):
    draw: float
    vector: np.ndarray
    path: str


@torch.no_grad()
def collect_features(model: Any, domain: Domain, sampling: Sampling) -> Features:
    """Draw images at random, and then objects at random from those images.

    A labelled class that they hold too few of is filled up from further images.
    """
    order, random = domain.shuffled(sampling.seed), np.random.default_rng(sampling.seed)
    drawn = order[: sampling.images]
    chosen = _choose_objects(domain, order, sampling) if domain.labelled else {}
    images = []
    kept: dict[int, list[_Instance]] = defaultdict(list)
    visits = list(dict.fromkeys([*drawn, *chosen]))
    for index in tqdm(visits, f"{domain.name} features", unit="image", leave=False, disable=None):
        image, factors = domain.load(index)
        boxes = None
        if domain.labelled:
            objects, slots = domain.objects(index), chosen.get(index, [])
            boxes = np.asarray(objects.boxes)[slots] * factors, np.asarray(objects.labels)[slots]
        mean, vectors, labels = _describe(model, image, boxes, sampling.threshold)
        images.append(mean)
        for vector, label in zip(vectors, labels.tolist()):
            # Keeping the lowest draws is a uniform sample, in bounded memory.
            entry = _Instance(random.random(), vector.copy(), domain.dataset.path(index))
            bisect.insort(kept[label], entry, key=lambda instance: instance.draw)
            del kept[label][sampling.per_class :]
    instances = [(label, found) for label in sorted(kept) for found in kept[label]]
    return Features(
        np.stack(images[: len(drawn)]),
        [domain.dataset.path(index) for index in drawn],
        np.array([found.vector for _, found in instances]).reshape(-1, vectors.shape[1]),
        np.array([label for label, _ in instances], int),
        [found.path for _, found in instances],
        domain.labelled,
    )


def _choose_objects(domain: Domain, order: list[int], sampling: Sampling) -> dict[int, list[int]]:
    """For each image, which of ``domain.objects`` are in the sample."""
    data = domain.dataset
    image = np.repeat(np.arange(len(data)), np.diff(data.starts))[~data.ignored]
    labels = data.labels[~data.ignored]
    slot = np.arange(len(image)) - np.searchsorted(image, image)
    place = np.maximum(np.argsort(order)[image], sampling.images - 1)  # the drawn images tie
    ranked = np.lexsort((np.random.default_rng(sampling.seed).random(len(image)), place))
    chosen = defaultdict(list)
    for label in np.unique(labels):
        for box in ranked[labels[ranked] == label][: sampling.per_class]:
            chosen[int(image[box])].append(int(slot[box]))
    return dict(chosen)


def _describe(
    model: Any, image: np.ndarray, boxes: tuple[np.ndarray, np.ndarray] | None, threshold: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """An image's feature (C,), and the features (M, D) and labels (M,) of ``boxes``.

    Without ``boxes``, they are those of the detections that score ``threshold`` or more.
    """
    images, sizes = to_input(model, image)
    seen: dict[str, Any] = {}
    with (
        model.backbone.register_forward_hook(lambda _, __, out: seen.update(last=out[-1])),
        model.neck.register_forward_hook(lambda _, __, out: seen.update(levels=out[0])),
    ):
        if boxes is None:
            found = model.detect(images, sizes)
            sure = (found.labels >= 0) & (found.scores >= threshold)
            boxes = found.xyxy[sure].cpu().numpy(), found.labels[sure].cpu().numpy()
        else:
            model.features(images, sizes)
    xyxy: Tensor = images.new_tensor(np.concatenate([boxes[0], [[0, 0, 1, 1]]]))[
        None
    ]  # never empty
    slots = Boxes(xyxy, torch.zeros_like(xyxy[..., 0]).long(), torch.ones_like(xyxy[..., 0]))
    vectors = model.embed(seen["levels"], sizes, slots)[0, :-1]
    mean = on_image(seen["last"][0], images, sizes).mean(dim=(1, 2))
    return mean.cpu().numpy(), vectors.cpu().numpy(), boxes[1]
