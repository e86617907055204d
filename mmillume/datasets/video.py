"""Reading a video, frame by frame."""

from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from mmillume.errors import UserError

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
