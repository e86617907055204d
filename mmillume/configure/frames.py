"""Choosing, for frames that are too large for the model, between cutting and shrinking them."""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from mmillume.configure.zoom import measure_zoom
from mmillume.datasets.base import ImageFiles
from mmillume.datasets.labelled import LabelledImages
from mmillume.datasets.resize import Resize

_FAR = 1.75  # the ratio of sides from which one frame is far larger than another
_WINDOW = 512  # the side of a window, where no set's own frames are smaller
_LOST, _ENOUGH = 16, 24  # sides of the small objects, as the model sees them


class Choice(NamedTuple):
    """What is done with one set's frames."""

    cut: bool = False
    zoom: float = 1.0  # its pixels for each of the pixels in which all sets' objects are alike
    line: str | None = None  # for the user


class Frames:
    """Plans windows of one size, in which the source's and the target's objects are alike in size.

    Args:
        modes: For the source and the target, "auto", "tile" or "shrink".
        resize_source: Gives the resizing that the source's whole frames would get.

    Attributes:
        tile: The width and height that a window covers, at zoom 1.
        source, target: Their ``Choice``.
    """

    def __init__(
        self,
        source: LabelledImages,
        target: ImageFiles,
        modes: tuple[str, str],
        resize_source: Callable[[], Resize],
    ) -> None:
        self._other = min(source, target, key=lambda data: usual_frame(data).prod())
        self._target_frame, self._target_mode = _large_frame(target), modes[1]
        self.tile = usual_frame(self._other).astype(float)
        # "tile" also cuts frames that are no larger than the other set's.
        asked = any(
            mode == "tile" and _side(_large_frame(data)) < _FAR * _side(self.tile)
            for data, mode in zip((source, target), modes)
        )
        self._needed, self._unit = np.inf, 1.0
        if modes[0] != "shrink":
            self._needed = _window_for_objects(source, None if asked else resize_source)
        if asked and modes[0] == "shrink":
            self._needed = _WINDOW
        zooms = [self._zoom(data, mode) for data, mode in zip((source, target), modes)]
        if self._needed < np.inf:  # the source's pixels are all needed, so they are the measure
            self._unit = zooms[0]
            self.tile = np.minimum(self.tile * self._unit, self._needed)
        self.source = self._choose("source", source, modes[0], zooms[0])
        self.target = self._choose("target", target, modes[1], zooms[1])

    def like_target(self, name: str, data: ImageFiles) -> Choice:
        """Choose for more images of the target's domain, whose frames may have another size."""
        if 1 / _FAR < _side(_large_frame(data)) / _side(self._target_frame) < _FAR:
            return self.target._replace(line=None)
        choice = self._choose(name, data, self._target_mode, self._zoom(data, self._target_mode))
        return choice._replace(cut=choice.cut or self.target.cut)

    def _zoom(self, data: ImageFiles, mode: str) -> float:
        """The pixels of ``data`` for each pixel of the set that has the smaller frames."""
        usual, large = _side(usual_frame(self._other)), _side(_large_frame(data))
        if mode != "auto" or large < usual * (_FAR if self._needed == np.inf else 1.25):
            return 1.0
        frames, others = _frames_near(data, large), _frames_near(self._other, usual)
        return measure_zoom(data, frames, self._other, others, self._needed)

    def _choose(self, name: str, data: ImageFiles, mode: str, zoom: float) -> Choice:
        frame, zoom = _large_frame(data), zoom / self._unit
        times = _side(frame) / _side(self.tile)
        if self._needed < np.inf:  # frames of fewer pixels are enlarged to match
            cut = mode != "shrink" and (times / zoom >= 1.15 or zoom < 0.9)
        else:
            cut = mode != "shrink" and times >= _FAR and times / zoom >= 1.5
        if times < (1.25 if cut else _FAR):
            return Choice(cut, zoom)
        if mode != "auto":
            why = "as asked"
        elif not cut:
            why = "since they show a like scene in more pixels"
        elif self._needed < np.inf:
            why = "since shrinking would lose the source's small objects"
        else:
            why = "since they show a wider view, with objects of a like size"
        flag = "--source-frames" if name == "source" else "--target-frames"
        line = f"{name}: frames of {frame[0]}x{frame[1]} are "
        line += f"{'cut into windows' if cut else 'shrunk whole'}, {why}"
        if mode == "auto":
            line += f" ({flag} {'shrink' if cut else 'tile'} overrules)"
        return Choice(cut, zoom, line)

    def resizing(self, choice: Choice, size: dict[str, Any]) -> dict[str, Any]:
        """Return ``PrepareImage``'s arguments, given those that suit the stand-ins."""
        if not choice.cut:
            return dict(size)
        scale = Resize(**size).scale(*self.tile.tolist()) / choice.zoom
        return size | dict(tile=min(8.0, float(f"{scale:.3g}")))

    def stand_in[Images: ImageFiles](self, data: Images, choice: Choice) -> Images:
        """Return a copy of ``data`` with the sizes and boxes of windows, or of shrunken frames.

        Settings are derived from it as from any dataset. Its pixels cannot be read.
        """
        sizes = data.headers[:, :2].astype(float)
        if choice.cut:
            zoom = np.full(len(data), choice.zoom)
            grid = (sizes / choice.zoom / self.tile).round().clip(1).astype(int)
        else:
            large = np.sqrt(sizes.prod(1)) >= _FAR * _side(self.tile)
            zoom = np.where(large, sizes.min(1) / self.tile.min(), 1).clip(1)
            grid = np.ones_like(sizes, int)
        sizes /= zoom[:, None]
        counts = grid.prod(1)
        frames, view = np.repeat(np.arange(len(data)), counts), copy.copy(data)
        if isinstance(data, LabelledImages) and isinstance(view, LabelledImages):
            image = np.repeat(np.arange(len(data)), np.diff(data.starts))
            boxes, pitch = data.boxes / zoom[image, None], (sizes / grid)[image]
            cell = np.minimum((boxes[:, :2] + boxes[:, 2:]) / 2 // pitch, grid[image] - 1)
            window = (np.cumsum(counts) - counts)[image] + cell[:, 1] * grid[image, 0] + cell[:, 0]
            # Training seldom draws a window that has no object.
            used = np.unique(window).astype(int) if choice.cut else np.arange(len(data))
            order = np.argsort(window, kind="stable")
            view.boxes = (boxes - np.tile(cell * pitch, 2))[order].astype(np.float32)
            view.labels, view.ignored = data.labels[order], data.ignored[order]
            view.starts = np.append(np.searchsorted(window[order], used), len(order))
            frames = frames[used]
        view._select(frames)
        sizes = np.minimum(sizes, self.tile) if choice.cut else sizes
        view.headers[:, :2] = sizes[frames].round().clip(1)
        return view


def usual_frame(data: ImageFiles) -> np.ndarray:
    """The width and height of the image of median area."""
    return _by_area(data)[(len(data) - 1) // 2]


def _large_frame(data: ImageFiles) -> np.ndarray:
    """The size of the frames that hold the top quarter of all pixels, or more."""
    sizes = _by_area(data)
    pixels = sizes.prod(1).cumsum()
    return sizes[np.searchsorted(pixels, 0.75 * pixels[-1])]


def _by_area(data: ImageFiles) -> np.ndarray:
    sizes = data.headers[:, :2].astype(np.int64)
    return sizes[np.argsort(sizes.prod(1), kind="stable")]


def _side(frame: np.ndarray) -> float:
    return float(np.sqrt(frame.prod()))


def _frames_near(data: ImageFiles, side: float) -> np.ndarray:
    ratios = np.sqrt(data.headers[:, :2].astype(float).prod(1)) / side
    return np.flatnonzero((ratios > 0.8) & (ratios < 1.25))


def _window_for_objects(source: LabelledImages, resize: Callable[[], Resize] | None) -> float:
    """The side of a window that keeps the small objects and holds the large ones.

    It is infinite if the frames can stay whole, as ``resize`` would make them.
    """
    frame = _large_frame(source)
    large = np.sqrt(source.headers[:, :2].astype(float).prod(1)) > _side(frame) / _FAR
    counted = np.repeat(large, np.diff(source.starts)) & ~source.ignored
    sides = (source.boxes[:, 2:] - source.boxes[:, :2])[
        counted if counted.any() else ~source.ignored
    ]
    small = np.quantile(np.sqrt(sides.prod(1)), 0.1)
    side = max(_WINDOW, _WINDOW * small / _ENOUGH, 2 * np.quantile(sides.max(1), 0.98))
    if resize is None:
        return float(min(side, max(_WINDOW, _side(frame) / 2)))
    if _side(frame) < 2 * side:
        return np.inf
    scale = resize().scale(*frame.tolist())
    return float(side) if scale < 0.6 and small * scale < _LOST else np.inf
