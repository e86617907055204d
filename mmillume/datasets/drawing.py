"""Boxes drawn on images, and pictures laid out in a grid. This imports no torch."""

import colorsys
import functools
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw, ImageFont, ImageOps

from mmillume.errors import UserError
from mmillume.paths import atomic_write

_MOST_NAMED = 15  # more names than this would hide the image
_GAP, _LINE, _TEXT = 6, 24, 15
_GREY = (150, 150, 150)

Colour = tuple[int, ...]


def make_palette(count: int) -> list[Colour]:
    """Return ``count`` RGB colours, with neighbours far apart in hue."""
    colours = (colorsys.hsv_to_rgb(index * 0.618 % 1, 0.85, 0.95) for index in range(count))
    return [tuple(round(255 * value) for value in colour) for colour in colours]


def draw_boxes(
    image: np.ndarray,
    boxes: ArrayLike,
    labels: ArrayLike,
    classes: Sequence[str],
    scores: ArrayLike | None = None,
    long_side: int | None = None,
) -> Image.Image:
    """Draw ``boxes`` (N, 4), in pixels of a BGR ``image`` (H, W, 3) that is resized first.

    A label of -1 is an ignore region, and a score of NaN is left out. Lines lie outside their
    boxes, and are thin around small ones. Where names would hide objects or each other, a legend
    with each class's count takes their place.
    """
    picture = to_picture(image, long_side)
    xyxy = np.reshape(boxes, (-1, 4)) * np.tile(np.divide(picture.size, image.shape[1::-1]), 2)
    kinds = np.asarray(labels, int)
    values = np.full(len(kinds), np.nan) if scores is None else np.asarray(scores)
    draw, colours = ImageDraw.Draw(picture), [*make_palette(len(classes)), _GREY]
    widest = max(2, max(picture.size) // 500)
    for index in np.argsort(values, kind="stable"):  # the best on top
        width = int(np.clip((xyxy[index, 2:] - xyxy[index, :2]).min() // 12, 1, widest))
        outline = xyxy[index] + np.array([-1, -1, 1, 1]) * (width - 1)
        draw.rectangle(outline.tolist(), None, colours[kinds[index]], width)

    font, names = _font(max(11, max(picture.size) // 70)), [one_line(name) for name in classes]
    xyxy, values, kinds = (field[kinds >= 0] for field in (xyxy, values, kinds))
    texts = [names[k] + ("" if np.isnan(v) else f" {v:.2f}") for k, v in zip(kinds, values)]
    tags = _tags_above(xyxy, texts, font, picture.width)
    if tags is None:
        kinds, counts = np.unique(kinds, return_counts=True)
        texts = [f"{names[kind]} ×{count:,}" for kind, count in zip(kinds, counts)]
        tags = _tags_in_rows(texts, font, picture.width)
    for tag, text, kind in zip(tags.tolist(), texts, kinds):
        draw.rectangle(tag, colours[kind])
        bright = np.dot(colours[kind], (0.3, 0.59, 0.11)) > 135
        draw.text((tag[0] + 2, tag[1]), text, "black" if bright else "white", font)
    return picture


def _tags_above(
    xyxy: np.ndarray, texts: Sequence[str], font: ImageFont.FreeTypeFont, room: int
) -> np.ndarray | None:
    """A place (N, 4) for each box's text, or None if one would cover half of a box or a text."""
    if len(texts) > _MOST_NAMED:
        return None
    sizes = np.reshape([(font.getlength(text) + 4, font.size + 3) for text in texts], (-1, 2))
    corners = np.c_[np.minimum(xyxy[:, 0], room - sizes[:, 0]), xyxy[:, 1] - sizes[:, 1]].clip(0)
    tags = np.hstack([corners, corners + sizes])
    under = np.vstack([tags, xyxy])
    sides = np.minimum(tags[:, None, 2:], under[:, 2:]) - np.maximum(corners[:, None], under[:, :2])
    hidden = sides.clip(0).prod(axis=2) > (under[:, 2:] - under[:, :2]).prod(axis=1) / 2
    np.fill_diagonal(hidden, False)
    return None if hidden.any() else tags


def _tags_in_rows(texts: Sequence[str], font: ImageFont.FreeTypeFont, room: int) -> np.ndarray:
    """A place (N, 4) for each text, from the top left corner."""
    tags, x, y = [], 0.0, 0.0
    for text in texts:
        width, height = font.getlength(text) + 4, font.size + 3
        if x and x + width > room:
            x, y = 0, y + height
        tags.append((x, y, x + width, y + height))
        x += width
    return np.array(tags)


def grid(
    rows: Sequence[Sequence[Image.Image]], titles: Sequence[str] = (), captions: Sequence[str] = ()
) -> Image.Image:
    """Lay pictures out, optionally under a title for each column and a caption for each row."""
    pitch = max(tile.width for row in rows for tile in row) + _GAP
    above = _LINE if captions else 0
    heights = [above + max(tile.height for tile in row) + _GAP for row in rows]
    tops = np.cumsum([(_LINE if titles else 0) + _GAP, *heights]).tolist()
    sheet = Image.new("RGB", (max(map(len, rows)) * pitch + _GAP, tops[-1]), "white")
    draw = ImageDraw.Draw(sheet)
    for column, title in enumerate(titles):
        _write(draw, (_GAP + column * pitch, _GAP), title, pitch - _GAP, "black")
    for top, row in zip(tops, rows):
        for column, tile in enumerate(row):
            sheet.paste(tile, (_GAP + column * pitch, top + above))
    for top, caption in zip(tops, captions):
        _write(draw, (_GAP, top + 3), caption, sheet.width - 2 * _GAP, "#495057")
    return sheet


def captioned(picture: Image.Image, text: str, width: int = 0) -> Image.Image:
    """The picture under one line of text, widened to ``width`` if it is narrower."""
    tile = ImageOps.expand(picture, (0, _LINE, max(0, width - picture.width), 0), "white")
    _write(ImageDraw.Draw(tile), (0, 3), text, tile.width, "black")
    return tile


def to_picture(image: np.ndarray, long_side: int | None = None) -> Image.Image:
    """A BGR array (H, W, 3) as a picture whose long side is ``long_side``, if that is given."""
    pixels = np.ascontiguousarray(image)
    picture = Image.frombuffer("RGB", image.shape[1::-1], pixels, "raw", "BGR", 0, 1)
    scale = long_side / max(picture.size) if long_side else 1
    size = max(1, round(picture.width * scale)), max(1, round(picture.height * scale))
    return picture if size == picture.size else picture.resize(size, reducing_gap=2)


def save_picture(picture: Image.Image, path: str | Path) -> None:
    """Write a picture in the format that the suffix of ``path`` names."""
    format = Image.registered_extensions().get(Path(path).suffix.lower())
    if format not in Image.SAVE:
        raise UserError(f"{path} names no picture format. End it in .jpg or .png.")
    with atomic_write(path) as partial:
        picture.save(partial, format, quality=90)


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
    """Matplotlib's own font, found without the time that importing Matplotlib takes."""
    package = find_spec("matplotlib")
    assert package is not None and package.origin is not None
    path = Path(package.origin).with_name("mpl-data") / "fonts/ttf/DejaVuSans.ttf"
    return ImageFont.truetype(str(path), size)
