"""Detections drawn on images, and pictures laid out in a grid."""

import functools
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib import font_manager
from PIL import Image, ImageDraw, ImageFont

from mmillume.datasets.labelled import make_palette
from mmillume.evaluation import Detections
from mmillume.inference.arguments import THRESHOLD
from mmillume.paths import atomic_write

_MOST_NAMED = 15  # more names than this would hide the image
_GAP, _LINE, _TEXT = 6, 24, 15


def draw_detections(
    image: np.ndarray,
    found: Detections,
    classes: Sequence[str],
    threshold: float = THRESHOLD,
    long_side: int | None = None,
) -> Image.Image:
    """Draw boxes, in pixels of a BGR ``image`` (H, W, 3), that score ``threshold`` or more.

    The picture is resized to ``long_side`` first. In a crowded one, only the best box of each class
    is named. A box whose score is NaN is a label: it is always drawn, with its name alone.
    """
    picture = to_picture(image, long_side)
    boxes, labels, scores = (np.asarray(field) for field in found)
    boxes = boxes.reshape(-1, 4) * np.tile(np.divide(picture.size, image.shape[1::-1]), 2)
    shown = [i for i in np.argsort(scores, kind="stable") if not scores[i] < threshold]
    named = shown if len(shown) <= _MOST_NAMED else {labels[i]: i for i in shown}.values()
    draw, palette = ImageDraw.Draw(picture), make_palette(len(classes))
    font = _font(max(11, max(picture.size) // 70))
    for index in shown:
        outline = palette[labels[index]]
        draw.rectangle(boxes[index].tolist(), None, outline, max(2, max(picture.size) // 500))
    for index in named:
        score = "" if np.isnan(scores[index]) else f" {scores[index]:.2f}"
        text, colour = one_line(classes[labels[index]]) + score, palette[labels[index]]
        width, height = font.getlength(text) + 4, font.size + 3
        x = max(0, min(boxes[index, 0], picture.width - width))
        y = max(0, boxes[index, 1] - height)
        draw.rectangle((x, y, x + width, y + height), colour)
        bright = np.dot(colour, (0.3, 0.59, 0.11)) > 135
        draw.text((x + 2, y), text, "black" if bright else "white", font)
    return picture


def side_by_side(
    images: Sequence[np.ndarray],
    columns: Mapping[str, Sequence[Detections]],
    classes: Sequence[str],
    threshold: float = THRESHOLD,
    long_side: int = 400,
    captions: Sequence[str] = (),
) -> Image.Image:
    """One row for each BGR image, and one column for each ``{title: detections by image}``."""
    rows = [
        [draw_detections(image, found, classes, threshold, long_side) for found in row]
        for image, row in zip(images, zip(*columns.values(), strict=True), strict=True)
    ]
    return grid(rows, list(columns), captions)


def grid(
    rows: Sequence[Sequence[Image.Image]], titles: Sequence[str], captions: Sequence[str] = ()
) -> Image.Image:
    """Lay pictures out under a title for each column and, optionally, a caption for each row."""
    pitch = max(tile.width for row in rows for tile in row) + _GAP
    above = _LINE if captions else 0
    heights = [above + max(tile.height for tile in row) + _GAP for row in rows]
    tops = np.cumsum([_LINE + _GAP, *heights]).tolist()
    sheet = Image.new("RGB", (len(titles) * pitch + _GAP, tops[-1]), "white")
    draw = ImageDraw.Draw(sheet)
    for column, title in enumerate(titles):
        _write(draw, (_GAP + column * pitch, _GAP), title, pitch - _GAP, "black")
    for top, row in zip(tops, rows):
        for column, tile in enumerate(row):
            sheet.paste(tile, (_GAP + column * pitch, top + above))
    for top, caption in zip(tops, captions):
        _write(draw, (_GAP, top + 3), caption, sheet.width - 2 * _GAP, "#495057")
    return sheet


def to_picture(image: np.ndarray, long_side: int | None = None) -> Image.Image:
    """A BGR array (H, W, 3) as a picture whose long side is ``long_side``, if that is given."""
    picture = Image.fromarray(np.ascontiguousarray(image[..., ::-1]))
    scale = long_side / max(picture.size) if long_side else 1
    size = max(1, round(picture.width * scale)), max(1, round(picture.height * scale))
    return picture.resize(size, reducing_gap=2)


def save_picture(picture: Image.Image, path: str | Path) -> None:
    """Write a picture in the format that the suffix of ``path`` names."""
    with atomic_write(path) as partial:
        picture.save(partial, Image.registered_extensions()[Path(path).suffix.lower()], quality=90)


def _write(
    draw: ImageDraw.ImageDraw, corner: tuple[int, int], text: str, room: int, colour: str
) -> None:
    """Write one line. Paths differ at their end, so one that is too long loses its start."""
    text, font = one_line(text), _font(_TEXT)
    while len(text) > 1 and font.getlength(text) > room:
        text = "…" + text[2:]
    draw.text(corner, text, colour, font)


def one_line(text: str) -> str:
    """A name as one line that a font can draw."""
    return " ".join(text.encode(errors="replace").decode().split())  # file names may be any bytes


@functools.cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(str(font_manager.findfont("DejaVu Sans")), size)
