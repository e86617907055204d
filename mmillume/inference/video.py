"""Reading and writing videos, frame by frame."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np

from mmillume.errors import UserError
from mmillume.paths import atomic_write

VIDEO_SUFFIXES = (".avi", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".webm", ".wmv")


class Video:
    """A video file. Iterating gives its frames, once, as uint8 BGR (H, W, 3)."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._capture = cv2.VideoCapture(str(path.resolve()), cv2.CAP_FFMPEG)
        rate = self._capture.get(cv2.CAP_PROP_FPS)
        self.rate = rate if 0 < rate <= 1000 else 25.0
        self.stated_length = max(0, int(self._capture.get(cv2.CAP_PROP_FRAME_COUNT)))

    def __iter__(self) -> Iterator[np.ndarray]:
        found, frame = self._capture.read()
        if not found:
            raise UserError(f"Cannot decode the video {self.path}. Replace or remove it.")
        while found:
            yield frame
            found, frame = self._capture.read()
        self._capture.release()


@contextmanager
def write_video(path: Path, rate: float) -> Iterator[Callable[[np.ndarray], None]]:
    """Yield a function that adds a BGR frame to an MP4 file, which appears when the block ends."""
    # OpenCV picks the container by the file's name, so it cannot write to the partial file itself.
    with atomic_write(path) as partial, tempfile.TemporaryDirectory("", ".", path.parent) as folder:
        named, writer = Path(folder, "video.mp4").resolve(), cv2.VideoWriter()

        def add(frame: np.ndarray) -> None:
            code, size = cv2.VideoWriter.fourcc(*"mp4v"), (frame.shape[1], frame.shape[0])
            if not (writer.isOpened() or writer.open(str(named), code, rate, size)):
                raise UserError(f"OpenCV cannot write {path}. Run again with --no-pictures.")
            writer.write(frame)

        try:
            yield add
        finally:
            writer.release()
        named.replace(partial)
