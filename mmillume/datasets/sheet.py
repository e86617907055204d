"""A sheet of sample images with their boxes, as the model will be given them."""

from pathlib import Path

import numpy as np
from PIL import Image, PngImagePlugin

from mmillume.datasets.base import ImageFiles
from mmillume.datasets.drawing import captioned, draw_boxes, grid
from mmillume.outputs import stamp
from mmillume.paths import atomic_write

_TILE, _COLUMNS, _SAMPLES = 560, 3, 6


def draw_sheet(datasets: dict[str, ImageFiles], path: str | Path) -> None:
    """Write a PNG with two rows of samples from each named dataset. Ignore regions are grey."""
    rows = []
    for name, dataset in datasets.items():
        count = min(dataset.windows().sum(), _SAMPLES)
        chosen = np.linspace(0, len(dataset) - 1, count).round().astype(int)
        tiles = [_draw_tile(dataset, index, name) for index in chosen]
        rows += [tiles[start : start + _COLUMNS] for start in range(0, len(tiles), _COLUMNS)]
    text = PngImagePlugin.PngInfo()
    text.add_text("Comment", stamp("check_data"))
    with atomic_write(path) as partial:
        grid(rows).save(partial, "PNG", pnginfo=text)


def _draw_tile(dataset: ImageFiles, index: int, name: str) -> Image.Image:
    results = dataset.view(index)
    image, labels = results["img"], results.get("gt_bboxes_labels", np.empty(0, int))
    labels = np.where(results.get("gt_ignore_flags", False), -1, labels)
    classes = dataset.metainfo.get("classes", ())
    picture = draw_boxes(image, results.get("gt_bboxes", ()), labels, classes, long_side=_TILE)
    caption = f"{name}, {image.shape[1]}x{image.shape[0]}: {Path(dataset.path(index)).name}"
    return captioned(picture, caption, _TILE)
