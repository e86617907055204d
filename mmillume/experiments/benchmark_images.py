"""Made-up images and labels that cost as much to load as real ones."""

import json
import os
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from mmengine import Config

IMAGES_A_SIZE = 8
BOXES_AN_IMAGE = 18  # the mean of a busy street scene


def has_data(config: Config) -> bool:
    """Whether the labels that the config names are there."""
    labels = config.train_dataloader.dataset.source.get("ann_file", ".")
    return labels is not None and all(
        map(os.path.exists, [labels] if isinstance(labels, str) else labels)
    )


def use_made_up_images(
    config: Config, sizes: Sequence[tuple[int, int]], folder: Path, crowd: int = 0
) -> None:
    """Make ``write_images``' files both of the config's domains."""
    classes = config.model.classes = config.model.classes or ("object",)
    labels, paired = write_images(folder, sizes, classes, crowd), config.train_dataloader.dataset
    shared = {"img_dir": str(folder), "pipeline": paired.source.pipeline}
    paired.source = dict(type="LabelledImages", ann_file=str(labels), classes=classes, **shared)
    paired.target = dict(type="UnlabelledImages", **shared)
    paired.pop("target_labels", None)


def write_images(
    folder: Path, sizes: Sequence[tuple[int, int]], classes: Sequence[str], crowd: int = 0
) -> Path:
    """Write PNGs of these (width, height) ``sizes``, and return their COCO file.

    The first image has a ``crowd`` of further objects.
    """
    generator = np.random.default_rng(0)
    images: list[dict] = []
    annotations: list[dict] = []
    for number, (width, height) in enumerate(list(sizes) * IMAGES_A_SIZE):
        # Smooth colour with a little noise compresses, and decodes, about as a photograph does.
        smooth = cv2.resize(generator.integers(0, 248, (12, 12, 3), np.uint8), (width, height))
        name = f"{number}.png"
        cv2.imwrite(str(folder / name), smooth + generator.integers(0, 6, smooth.shape, np.uint8))
        images.append({"id": number, "file_name": name, "width": width, "height": height})
        for _ in range(BOXES_AN_IMAGE + (0 if number else crowd)):
            extent = generator.uniform(0.04, 0.4, 2) * (width, height)
            corner = generator.uniform(0, 1, 2) * ((width, height) - extent)
            annotations.append(
                {
                    "id": len(annotations) + 1,
                    "image_id": number,
                    "category_id": len(annotations) % len(classes),
                    "bbox": [*corner, *extent],
                }
            )
    categories = [{"id": number, "name": name} for number, name in enumerate(classes)]
    labels = folder / "labels.json"
    labels.write_text(
        json.dumps({"images": images, "annotations": annotations, "categories": categories})
    )
    return labels


def configured_size(config: Config) -> tuple[int, int]:
    """The (width, height) of a 2:1 image after the config's resizing."""
    steps = config.train_dataloader.dataset.source.pipeline
    resize: dict = next((step for step in steps if step["type"] == "PrepareImage"), {})
    short = resize.get("short_side", 600)
    return min(2 * short, resize.get("long_side", 1000) or 2 * short), short
