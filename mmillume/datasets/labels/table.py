"""What every label reader returns, and what the readers share."""

import os
import unicodedata
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from mmillume.errors import UserError

ORDINARY, CROWD, DIFFICULT = 0, 1, 2
MAX_JSON_MB = 2000
MAX_TEXT_MB = 50


@dataclass
class Labels:
    """The labels of N images and M boxes, as written: unclipped, with the file's class names."""

    names: list[str]
    paths: list[str]  # (N) image files
    ids: list[int] | list[str]  # (N)
    sizes: np.ndarray  # (N, 2) stated width and height, or 0 where none is stated
    image: np.ndarray  # (M,) index into paths
    category: np.ndarray  # (M,) index into names
    boxes: np.ndarray  # (M, 4) half-open x1, y1, x2, y2
    kind: np.ndarray  # (M,) ORDINARY, CROWD or DIFFICULT
    relative: bool = False  # boxes are fractions of the image's size
    origins: list[str] | None = None  # (N) each image's label file, where it has its own
    counts: dict[str, int] = field(default_factory=dict)  # what the user should hear of

    def origin(self, image: int, default: str | Path) -> str | Path:
        """Return the file that holds an image's labels."""
        return self.origins[image] if self.origins else default


def fold(name: str) -> str:
    """Spell alike the names that differ only in letter case, spacing or Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", str(name)).casefold().split())


def read_bytes(path: str | Path, limit_mb: int = MAX_TEXT_MB) -> bytes:
    """Read a label file, unless it is over the limit."""
    try:
        with open(path, "rb") as file:
            if os.fstat(file.fileno()).st_size > limit_mb * 10**6:
                raise UserError(f"{path} is over the limit of {limit_mb} MB. Split or shrink it.")
            return file.read()
    except OSError as error:
        raise UserError(f"Cannot read {path} ({error.strerror}). Check the path.") from None


def read_lines(path: str | Path) -> list[str]:
    """Return a text file's lines, stripped. Empty ones stay, so that line numbers hold."""
    try:
        return [line.strip() for line in read_bytes(path).decode("utf-8-sig").splitlines()]
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
