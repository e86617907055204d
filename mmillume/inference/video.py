"""Writing a video, frame by frame."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np

from mmillume.errors import UserError
from mmillume.paths import atomic_write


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
