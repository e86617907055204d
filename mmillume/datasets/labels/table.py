"""What every label reader returns, and what the readers share."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from mmillume.datasets.text import MAX_JSON_MB, fold, read_bytes, read_lines  # noqa: F401

ORDINARY, CROWD, DIFFICULT = 0, 1, 2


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
