"""Drawing the demo's street scenes, in clear weather or in fog."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

CLASSES = ("car", "person")
WIDTH, HEIGHT = 384, 192
_WALLS, _KERB = 104, 122  # the rows where the houses and the far pavement meet the ground
_CAMERA = 7.5  # its height in metres; the horizon is row 0
_MAX_HIDDEN = 0.2  # the share of an object's box that another's may cover

Colour = Sequence[float] | np.ndarray  # BGR


class Scene(NamedTuple):
    """A picture and its objects."""

    image: np.ndarray  # (HEIGHT, WIDTH, 3) uint8 BGR
    boxes: np.ndarray  # (K, 4) half-open x1, y1, x2, y2 in pixels
    labels: np.ndarray  # (K,) indices into CLASSES


class _Painter:
    """Paints far to near, in metres from a point on the ground, and keeps each pixel's distance."""

    def __init__(self, rng: np.random.Generator) -> None:
        self.rng = rng
        self.image = np.zeros((HEIGHT, WIDTH, 3), np.uint8)
        self.distance = np.zeros((HEIGHT, WIDTH), np.float32)
        self.stand(0, HEIGHT)

    def stand(self, column: float, row: float, size: float = 1.0, facing: int = 1) -> None:
        """Put the origin on the ground at this pixel, with y upwards."""
        self.origin = np.array([column, row])
        self.metre = np.array([facing, -1]) * size * row / _CAMERA
        self.far = (HEIGHT / row) ** 1.5

    def polygon(self, points: Sequence[Sequence[float]] | np.ndarray, colour: Colour) -> None:
        pixels = self.origin + self.metre * points - 0.5  # OpenCV counts from pixel centres
        outline = [(pixels * 16).round().astype(np.int32)]
        cv2.fillPoly(self.image, outline, [float(c) for c in colour], cv2.LINE_AA, shift=4)
        cv2.fillPoly(self.distance, outline, [self.far], shift=4)

    def block(self, left: float, low: float, right: float, high: float, colour: Colour) -> None:
        self.polygon([(left, low), (right, low), (right, high), (left, high)], colour)

    def disc(self, x: float, y: float, radius: float, colour: Colour) -> None:
        angles = np.linspace(0, 2 * np.pi, 20)
        self.polygon(np.stack([np.cos(angles), np.sin(angles)], 1) * radius + (x, y), colour)

    def paint(self, saturation: tuple[int, int], value: tuple[int, int]) -> np.ndarray:
        """A colour of any hue."""
        ranges = (0, 180), saturation, value
        hsv = np.array([self.rng.integers(low, high) for low, high in ranges], np.uint8)
        return cv2.cvtColor(hsv[None, None], cv2.COLOR_HSV2BGR)[0, 0].astype(float)


def render_scene(seed: Sequence[int], fog: bool) -> Scene:
    """Draw the street that ``seed`` names. Fog changes neither the street nor its objects."""
    rng = np.random.default_rng(seed)
    painter = _Painter(rng)
    _street(painter)
    boxes: list[np.ndarray] = []
    labels = []
    for row in np.sort(rng.uniform(_WALLS + 10, HEIGHT - 3, rng.integers(4, 9))):
        label = int(row < _KERB + 8 or rng.random() < 0.4)
        draw, extent = _OBJECTS[label]
        painter.stand(rng.uniform(0, WIDTH), row, rng.uniform(0.9, 1.1), int(rng.choice([-1, 1])))
        box = np.sort(painter.origin + painter.metre * extent, axis=0).ravel()
        if box[0] >= 0 and box[2] <= WIDTH and not any(_hides(box, other) for other in boxes):
            draw(painter)
            boxes.append(box)
            labels.append(label)
    image = _fog(painter) if fog else painter.image.astype(np.float32)
    image += 3 * rng.standard_normal((HEIGHT, WIDTH, 1), np.float32)
    pixels = image.clip(0, 255).astype(np.uint8)
    return Scene(pixels, np.reshape(boxes, (-1, 4)), np.array(labels, np.int64))


def _hides(box: np.ndarray, other: np.ndarray) -> bool:
    shared = (np.minimum(box[2:], other[2:]) - np.maximum(box[:2], other[:2])).clip(0).prod()
    return shared > _MAX_HIDDEN * min((b[2:] - b[:2]).prod() for b in (box, other))


def _fog(painter: _Painter) -> np.ndarray:
    """Koschmieder's law: light fades into the air's colour with distance. The density drifts."""
    rng = painter.rng
    coarse = rng.uniform(0.75, 1.25, (3, 5)).astype(np.float32)
    drift = cv2.resize(coarse, (WIDTH, HEIGHT), interpolation=cv2.INTER_CUBIC)
    density = rng.uniform(0.7, 1.1) * drift
    kept = np.exp(-density * painter.distance)[..., None]
    air = (rng.uniform(195, 230) + rng.uniform(0, 1) * np.array([8, 4, 0])).astype(np.float32)
    return cv2.GaussianBlur(air + kept * (painter.image - air), (0, 0), 0.8)


def _street(painter: _Painter) -> None:
    rng = painter.rng
    rows = np.arange(HEIGHT)[:, None]
    painter.image[:] = (np.array([235, 185, 130]) + rows * (0.1, 0.45, 0.9)).clip(0, 255)[:, None]
    painter.image[_WALLS:] = rng.uniform(150, 185) + rng.uniform(-6, 6, 3)
    painter.image[_KERB:] = rng.uniform(75, 115) + rng.uniform(-5, 5, 3)
    painter.distance[:] = np.where(rows < _WALLS, 8, (HEIGHT / rows.clip(1)) ** 1.5)

    painter.stand(0, _KERB + 1)
    painter.block(0, 0, 30, 0.08, (205, 205, 205))
    painter.stand(rng.uniform(-60, 0), rng.uniform(150, 160))
    for x in np.arange(0, 24, 2.8):
        painter.block(x, 0, x + 1.4, 0.06, (225, 230, 230))

    painter.stand(0, _WALLS)
    left = rng.uniform(-3, 0)
    while left < 28:
        left += _house(painter, left) + rng.choice([0, 0, 0.3, 1.5])
    for _ in range(rng.integers(2, 6)):
        painter.stand(rng.uniform(0, WIDTH), _WALLS + rng.uniform(3, 9), rng.uniform(0.8, 1.1))
        (_tree if rng.random() < 0.6 else _lamp)(painter)


def _house(painter: _Painter, left: float) -> float:
    """Draw a house, and return its width."""
    rng = painter.rng
    columns, floors = rng.integers(3, 6), rng.integers(2, 5)
    wall, width, height = painter.paint((20, 90), (130, 235)), 1.2 * columns + 0.4, 1.6 * floors
    painter.block(left, 0, left + width, height + 0.3, wall)
    painter.block(left - 0.1, height + 0.3, left + width + 0.1, height + 0.55, wall * 0.55)
    door = (rng.integers(columns), 0)
    for column, floor in np.ndindex(columns, floors):
        x, y = left + 0.5 + 1.2 * column, 1.6 * floor
        glass = (170, 225, 245) if rng.random() < 0.15 else (125, 95, 70)
        low, colour = (0, wall * 0.4) if (column, floor) == door else (0.65, glass)
        painter.block(x, y + low, x + 0.6, y + 1.45, colour)
    return width


def _tree(painter: _Painter) -> None:
    painter.block(-0.12, 0, 0.12, 2.2, (45, 70, 100))
    green = painter.rng.uniform((40, 110, 40), (80, 165, 100))
    for x, y, shade in ((-0.55, 2.5, 0.8), (0.55, 2.6, 0.9), (0, 3.2, 1.0)):
        painter.disc(x, y, painter.rng.uniform(0.7, 0.95), green * shade)


def _lamp(painter: _Painter) -> None:
    painter.block(-0.04, 0, 0.04, 3.8, (70, 65, 60))
    painter.block(0, 3.75, 0.7, 3.82, (70, 65, 60))
    painter.disc(0.62, 3.6, 0.15, (190, 240, 250))


def _car(painter: _Painter) -> None:
    body, back = painter.paint((40, 240), (110, 250)), painter.rng.uniform(-1.85, -1.1)
    painter.polygon([(back, 1), (back + 0.4, 1.7), (0.45, 1.7), (1.1, 1)], body * 0.9)
    glass = [(back + 0.25, 1.08), (back + 0.52, 1.55), (0.38, 1.55), (0.82, 1.08)]
    painter.polygon(glass, (225, 205, 170))
    painter.block(-0.3, 1, -0.22, 1.6, body * 0.9)
    painter.polygon([(-1.9, 0.3), (-1.9, 1.02), (1.1, 1.02), (1.9, 0.82), (1.9, 0.3)], body)
    painter.block(1.68, 0.62, 1.9, 0.76, (190, 245, 255))
    painter.block(-1.9, 0.72, -1.76, 0.9, (40, 40, 210))
    for x in (-1.15, 1.15):
        painter.disc(x, 0.38, 0.38, (28, 28, 28))
        painter.disc(x, 0.38, 0.16, (185, 185, 185))


def _person(painter: _Painter) -> None:
    rng = painter.rng
    coat, legs = painter.paint((90, 250), (120, 250)), painter.paint((40, 160), (30, 75))
    skin = np.array([160, 195, 240]) * rng.uniform(0.4, 1)
    for side in (-1, 1):
        foot = rng.uniform(0.08, 0.26)
        leg = [(0.02, 1.1), (0.28, 1.1), (foot + 0.2, 0), (foot, 0)]
        painter.polygon(np.multiply(leg, (side, 1)), legs)
        arm = [(0.2, 1.85), (0.34, 1.8), (0.5, 1.1), (0.36, 1.05)]
        painter.polygon(np.multiply(arm, (side, 1)), coat * 0.8)
    painter.block(-0.28, 1, 0.28, 1.85, coat)
    painter.disc(0, 2.14, 0.26, np.array([30, 45, 65]) * rng.uniform(0.5, 1.6))
    painter.disc(0.05, 2.07, 0.2, skin)


# For each of CLASSES: how it is drawn, and two corners of its box in metres.
_OBJECTS = ((_car, ((-1.9, 0), (1.9, 1.7))), (_person, ((-0.5, 0), (0.5, 2.4))))
