"""Made-up images and labels that cost as much to load as real ones."""

import json
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from mmengine import Config

IMAGES_A_SIZE = 8
BOXES_AN_IMAGE = 18  # the mean of a busy street scene


def use_made_up_images(config: Config, sizes: Sequence[tuple[int, int]], folder: Path) -> None:
    """Write PNGs of these (width, height) ``sizes``, and make them both of the config's domains."""
    generator = np.random.default_rng(0)
    classes = config.model.classes = config.model.classes or ("object",)
    images: list[dict] = []
    annotations: list[dict] = []
    for number, (width, height) in enumerate(list(sizes) * IMAGES_A_SIZE):
        # Smooth colour with a little noise compresses, and decodes, about as a photograph does.
        smooth = cv2.resize(generator.integers(0, 248, (12, 12, 3), np.uint8), (width, height))
        name = f"{number}.png"
        cv2.imwrite(str(folder / name), smooth + generator.integers(0, 6, smooth.shape, np.uint8))
        images.append({"id": number, "file_name": name, "width": width, "height": height})
        for _ in range(BOXES_AN_IMAGE):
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
    paired = config.train_dataloader.dataset
    shared = {"img_dir": str(folder), "pipeline": paired.source.pipeline}
    paired.source = dict(type="LabelledImages", ann_file=str(labels), classes=classes, **shared)
    paired.target = dict(type="UnlabelledImages", **shared)


def configured_size(config: Config) -> tuple[int, int]:
    """The (width, height) of a 2:1 image after the config's resizing."""
    steps = config.train_dataloader.dataset.source.pipeline
    resize: dict = next((step for step in steps if step["type"] == "PrepareImage"), {})
    short = resize.get("short_side", 600)
    return min(2 * short, resize.get("long_side", 1000) or 2 * short), short
