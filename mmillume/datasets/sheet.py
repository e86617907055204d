"""A sheet of sample images with their boxes, as the model will be given them."""

from pathlib import Path

import numpy as np
from matplotlib import font_manager
from PIL import Image, ImageDraw, ImageFont, ImageOps

from mmillume.datasets.base import ImageFiles
from mmillume.datasets.labelled import LabelledImages
from mmillume.paths import atomic_write

_TILE, _CAPTION, _COLUMNS, _GAP = 360, 20, 4, 6


def draw_sheet(datasets: dict[str, ImageFiles], path: str | Path) -> None:
    """Write a PNG with two rows of samples from each named dataset. Ignore regions are grey."""
    font = ImageFont.truetype(str(font_manager.findfont("DejaVu Sans")), 12)
    rows = []
    for name, dataset in datasets.items():
        chosen = np.linspace(0, len(dataset) - 1, min(len(dataset), 2 * _COLUMNS)).astype(int)
        tiles = [_draw_tile(dataset, index, name, font) for index in chosen]
        rows += [tiles[start : start + _COLUMNS] for start in range(0, len(tiles), _COLUMNS)]
    tops = np.cumsum([0] + [max(tile.height for tile in row) + _GAP for row in rows]).tolist()
    sheet = Image.new("RGB", (_COLUMNS * (_TILE + _GAP) + _GAP, tops[-1]), "white")
    for top, row in zip(tops, rows):
        for column, tile in enumerate(row):
            sheet.paste(tile, (_GAP + column * (_TILE + _GAP), top))
    with atomic_write(path) as partial:
        sheet.save(partial, "PNG")


def _draw_tile(
    dataset: ImageFiles, index: int, name: str, font: ImageFont.FreeTypeFont
) -> Image.Image:
    pixels = dataset.read(index)
    resized = dataset.prepare.resize(pixels) if dataset.prepare else pixels
    scale = _TILE / max(pixels.shape[:2])
    size = max(1, round(pixels.shape[1] * scale)), max(1, round(pixels.shape[0] * scale))
    picture = Image.fromarray(resized[..., ::-1]).resize(size)
    if isinstance(dataset, LabelledImages):
        draw, palette = ImageDraw.Draw(picture), dataset.metainfo["palette"]
        for instance in dataset.get_data_info(index)["instances"]:
            box, label = [value * scale for value in instance["bbox"]], instance["bbox_label"]
            colour = "grey" if instance["ignore_flag"] else palette[label]
            draw.rectangle(box, outline=colour, width=2)
            corner = box[0] + 3, box[1] + 2
            text = dataset.classes[label]
            draw.text(corner, text, "white", font, stroke_width=1, stroke_fill="black")
    tile = ImageOps.expand(picture, (0, _CAPTION, _TILE - picture.width, 0), "white")
    caption = f"{name}, {resized.shape[1]}x{resized.shape[0]}: {Path(dataset.path(index)).name}"
    ImageDraw.Draw(tile).text((0, 3), caption, "black", font)
    return tile
