"""A video as target images: a sample of its frames in which no two are nearly the same."""

import hashlib
import os
from collections import deque
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from mmillume.datasets.cache import DiskCache
from mmillume.datasets.video import Video
from mmillume.errors import UserError
from mmillume.paths import atomic_write

MOST_FRAMES = 2000  # from one video that states its length
_VERSION = 1  # raise it when the sample would change
_GAP = 0.5  # seconds between frames of one shot
_CELLS = 96, 54  # frames are compared by the mean grey of these cells, which evens out noise
_LEVELS, _FEW_CELLS = 12, 4  # a frame is new if more cells than this differ by more than this
_REMEMBERED = 100  # frames that a new one is compared with


def sample_frames(video: Video) -> Iterator[tuple[int, np.ndarray]]:
    """Yield the numbers and pixels of the frames that show something new.

    They are half a second apart, or more, unless the shot changes.
    """
    stride = max(1, -(-video.stated_length // MOST_FRAMES))
    kept: deque[np.ndarray] = deque(maxlen=_REMEMBERED)
    before, due = None, 0.0
    for number, frame in enumerate(video):
        if number % stride:
            continue
        grey = cv2.cvtColor(frame, cv2.COLOR_BGR2GRAY)
        cells = cv2.resize(grey, _CELLS, interpolation=cv2.INTER_AREA).astype(np.float32)
        ready = number >= due or (before is not None and _is_cut(before, cells))
        before = cells
        cells = cells - np.median(cells)  # a change of exposure shows nothing new
        if ready and all((abs(cells - old) > _LEVELS).sum() > _FEW_CELLS for old in reversed(kept)):
            kept.append(cells)
            due = number + _GAP * video.rate
            yield number, frame


def _is_cut(before: np.ndarray, after: np.ndarray) -> bool:
    return cv2.matchTemplate(before, after, cv2.TM_CCOEFF_NORMED).item() < 0.6


def frame_files(path: str) -> list[str]:
    """Return JPEG files of ``sample_frames``, which are written to the cache at first use."""
    status = os.stat(path)
    key = _VERSION, os.path.abspath(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns
    folder = DiskCache("video-frames").folder / hashlib.sha256(repr(key).encode()).hexdigest()[:32]
    listing = folder / "frames.txt"  # written last

    def file(number: int | str) -> Path:
        return folder / f"{Path(path).stem}_{number:0>6}.jpg"

    numbers = listing.read_text().split() if listing.exists() else []
    if not (numbers and all(file(number).exists() for number in numbers)):
        numbers = []
        try:
            folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            for number, frame in sample_frames(Video(Path(path))):
                with atomic_write(file(number)) as partial:
                    cv2.imencode(".jpg", frame)[1].tofile(partial)
                numbers.append(str(number))
            with atomic_write(listing) as partial:
                partial.write_text("\n".join(numbers))
        except OSError as error:
            raise UserError(
                f"Cannot keep the frames of {path} in {folder.parent} ({error.strerror}). "
                "Set MMILLUME_CACHE_DIR to a folder with room."
            ) from None
    return [str(file(number)) for number in numbers]
