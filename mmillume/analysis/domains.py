"""The source and target images that an analysis looks at."""

from typing import Any, NamedTuple

import numpy as np
import torch
from mmdet.registry import DATASETS
from torch import Tensor

from mmillume.datasets.labelled import LabelledImages
from mmillume.datasets.paired import SOURCE, TARGET
from mmillume.datasets.transforms import PrepareImage
from mmillume.errors import UserError
from mmillume.evaluation import Detections
from mmillume.evaluation.observed import truth_of
from mmillume.inference.predictor import Predictor, dataset_configs, has_labels


class Domain(NamedTuple):
    """One domain's images: an ``ImageFiles`` dataset, with or without labels."""

    name: str
    dataset: Any

    @property
    def labelled(self) -> bool:
        return isinstance(self.dataset, LabelledImages)

    def shuffled(self, seed: int) -> list[int]:
        """Every image's index. The domains get different orders, or twins would be paired."""
        random = np.random.default_rng([seed, self.name == TARGET])
        return random.permutation(len(self.dataset)).tolist()

    def objects(self, index: int) -> Detections:
        """An image's labelled objects in its original pixels, with NaN for a score."""
        boxes, labels, ignored = map(np.asarray, truth_of(self.dataset, index))
        return Detections(boxes[~ignored], labels[~ignored], np.full((~ignored).sum(), np.nan))

    def load(
        self, index: int, prepare: PrepareImage | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """An image as the model is given it, BGR (H, W, 3), and the factors (4,) for its boxes."""
        full = self.dataset.read(index)
        image = (prepare or self.dataset.prepare).resize(full)
        return image, np.tile(np.divide(image.shape[1::-1], full.shape[1::-1]), 2)


def open_domains(predictor: Predictor, labels: bool = True) -> tuple[Domain, Domain]:
    """The source and the target of a model's config.

    The target is the labelled test set if there is one and ``labels`` allows it, and otherwise the
    unlabelled training images.
    """
    source, target, test = dataset_configs(predictor.config)
    target = test if labels and has_labels(test) else target
    if not (source and target):
        raise UserError(
            f"The config of {predictor.path} names no source and target images. "
            "Give the config that it was trained with."
        )
    domains = Domain(SOURCE, DATASETS.build(source)), Domain(TARGET, DATASETS.build(target))
    for domain in domains:
        if getattr(domain.dataset, "prepare", None) is None:
            raise UserError(f"The {domain.name} dataset must load its images with PrepareImage.")
        if domain.labelled:
            predictor.model.check_classes(domain.dataset.classes)
    return domains


def to_input(model: Any, image: np.ndarray) -> tuple[Tensor, Tensor]:
    """A resized BGR image as a normalised, padded batch (1, 3, H, W), and its size (1, 2)."""
    pixels = torch.from_numpy(image).permute(2, 0, 1)
    images = model.data_preprocessor({"inputs": [pixels]})["inputs"]
    return images, torch.tensor([image.shape[:2]], device=images.device)


def on_image(maps: Tensor, images: Tensor, sizes: Tensor) -> Tensor:
    """Cut the padding from ``maps`` (..., H, W), which a model made of ``to_input``'s results."""
    stride = round(images.shape[-1] / maps.shape[-1])
    height, width = (-(-length // stride) for length in sizes[0].tolist())
    return maps[..., :height, :width]
