"""A bounded disk cache, shared by workers, ranks and runs without locks."""

import hashlib
import os
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import cv2
import numpy as np

from mmillume.errors import UserError
from mmillume.paths import atomic_write

_VERSION = 2  # raise it when a file's pixels would change
_SHARDS = 32  # each folder holds a share of the limit, so a writer lists only a few files
_IDLE_SECONDS = 3600  # entries used since then stay: evicting them would only thrash
_SPARE_BYTES = 10 * 10**9  # left free for checkpoints


class DiskCache:
    """Keeps arrays that are costly to make, in the folder ``name`` of the cache.

    ``MMILLUME_CACHE_DIR`` moves the cache and ``MMILLUME_CACHE_GB`` bounds each folder.
    A full, read-only or damaged cache only costs time. With ``mapped``, a kept array comes back
    read-only, and only the parts of it that are used are read from the disk.
    """

    def __init__(self, name: str, mapped: bool = False) -> None:
        self.mapped = mapped
        home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
        root = os.environ.get("MMILLUME_CACHE_DIR") or Path(home, "mmillume")
        self.folder = Path(root, name)
        limit = os.environ.get("MMILLUME_CACHE_GB") or "30"
        try:
            self.limit = float(limit) * 10**9
        except ValueError:
            raise UserError(f"MMILLUME_CACHE_GB must be a number, not {limit!r}.") from None

    def fetch(self, key: object, make: Callable[[], np.ndarray]) -> np.ndarray:
        """Return the array kept under the ``repr`` of ``key``, or else ``make()`` and keep it."""
        digest = hashlib.sha256(repr(key).encode()).hexdigest()[:32]
        entry = self.folder / f"{int(digest, 16) % _SHARDS:02}" / f"{digest}.npy"
        try:
            array = np.load(entry, mmap_mode="r" if self.mapped else None)
        except (OSError, ValueError, EOFError):
            array = make()
            with suppress(OSError):
                self._keep(entry, array)
            return array
        with suppress(OSError):
            os.utime(entry)
        return array

    def _keep(self, entry: Path, array: np.ndarray) -> None:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        entry.parent.mkdir(exist_ok=True)
        # Files that a killed writer left behind are counted and evicted like any other.
        files = [(file.stat(), file.path) for file in os.scandir(entry.parent)]
        excess = array.nbytes + max(
            sum(stat.st_size for stat, _ in files) - self.limit / _SHARDS,
            _SPARE_BYTES - shutil.disk_usage(entry.parent).free,
        )
        for stat, path in sorted(files, key=lambda file: file[0].st_mtime):
            if excess <= 0 or stat.st_mtime > time.time() - _IDLE_SECONDS:
                break
            os.unlink(path)
            excess -= stat.st_size
        if excess <= 0:
            with atomic_write(entry) as partial, partial.open("wb") as file:
                np.save(file, array)


class ImageCache(DiskCache):
    """Keeps the uint8 (H, W, 3) images that one set of ``settings`` makes from files."""

    def __init__(self, settings: str, mapped: bool = False) -> None:
        super().__init__("resized-images", mapped)
        self.settings = _VERSION, cv2.__version__, settings

    def get(self, path: str, make: Callable[[], np.ndarray]) -> np.ndarray:
        """Return the image kept for this version of the file, or else ``make()`` and keep it."""
        try:
            stat = os.stat(path)
        except OSError:
            return make()
        # ctime changes even when a copy keeps the size and the modification time.
        version = os.path.abspath(path), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
        # Stored as (3, H, W), which is packed into a tensor with no further copy.
        planes = self.fetch(
            (self.settings, version), lambda: np.ascontiguousarray(make().transpose(2, 0, 1))
        )
        return planes.transpose(1, 2, 0)
