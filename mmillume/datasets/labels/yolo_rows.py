"""The rows of YOLO label files: boxes or polygons, and the columns that tools add to them."""

import math
import re
from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from mmillume.datasets.text import read_lines
from mmillume.errors import UserError

_ROW = re.compile(r"\S+([\s,;]+[-+]?[\d.][\d.eE+-]*){4,}[\s,;]*$")
_SLACK = 0.02  # how far, as a fraction of the image, a box or keypoint may stray


def is_label_file(path: str) -> bool:
    """Whether a text file is empty or starts with a row of numbers, and so is no list or note."""
    with open(path, encoding="utf-8-sig", errors="replace") as file:
        lines = (line.strip() for line in file)
        first = next((line for line in lines if line and line[0] != "#"), None)
    return first is None or _ROW.match(first[:80].rstrip("eE+-")) is not None


def read_rows(files: Sequence[str | None], numbers: Sequence[int], spec: dict) -> np.ndarray:
    """Return (M, 6) rows: the index of the file and of the class, and x1, y1, x2, y2 as fractions.

    What a row of more than four values is can be told only from all the rows of its length.
    """
    classes = {number: index for index, number in enumerate(numbers)}
    by_length: dict[int, array] = defaultdict(lambda: array("d"))
    for index, file in enumerate(files):
        for line_number, number, row in _parse(file) if file else ():
            if number not in classes:
                raise UserError(
                    f"{file}, line {line_number}: class {number:g} is not among the "
                    f"{len(classes)} named classes, which count from 0. Correct it."
                )
            by_length[len(row)].extend((index, line_number, classes[int(number)], *row))

    parts = [np.zeros((0, 7))]
    for length, flat in by_length.items():
        rows = np.array(flat).reshape(-1, 3 + length)
        values = rows[:, 3:]
        try:
            if "kpt_shape" in spec or _starts_with_box(values, set(by_length), spec):
                values = values[:, :4]
                boxes = _corners(values)
            else:
                values = values[:, : length // 2 * 2]  # an odd one out is a confidence or an id
                points = values.reshape(len(values), -1, 2)
                boxes = np.hstack([points.min(1), points.max(1)])
            if values.max() > 2:
                rows = rows[values.max(1) > 2]
                raise ValueError(
                    f"coordinates must be fractions of the image, not {values.max():g}"
                )
        except ValueError as error:
            raise UserError(f"{files[int(rows[0, 0])]}, line {rows[0, 1]:.0f}: {error}.") from None
        parts.append(np.hstack([rows[:, :3], boxes]))
    table = np.concatenate(parts)
    return table[np.lexsort((table[:, 1], table[:, 0]))][:, [0, 2, 3, 4, 5, 6]]


def _parse(file: str) -> Iterator[tuple[int, float, list[float]]]:
    for line_number, line in enumerate(read_lines(file), 1):
        if not (row := line.partition("#")[0].strip(" ,;")):
            continue
        # Commas separate the values, unless something else does: then they are decimal commas.
        words = re.split(r",?[\s;]+", row)
        words = [word.replace(",", ".") for word in words] if len(words) > 1 else row.split(",")
        try:
            number, *values = map(float, words)
            if len(values) < 4 or not math.isfinite(sum(values)):
                raise ValueError
        except ValueError:
            raise UserError(
                f"{file}, line {line_number}: expected `class x y width height` or a polygon, "
                f"as numbers, not {line!r:.80}. Correct it."
            ) from None
        yield line_number, number, values


def _corners(values: np.ndarray) -> np.ndarray:
    return np.hstack([values[:, :2] - values[:, 2:4] / 2, values[:, :2] + values[:, 2:4] / 2])


def _starts_with_box(values: np.ndarray, lengths: set[int], spec: dict) -> bool:
    """Whether rows of one length are a box and extra columns, and so not polygons."""
    count, length = values.shape
    whole = (values % 1 == 0).all(0)
    if length == 5 and not (values[:, 4].min() >= 0 and (whole[4] or values[:, 4].max() <= 100)):
        raise ValueError("the sixth column is no confidence or track id. Remove it")
    if length <= 5:
        return True
    if length == 6 and any(whole[at] and values[:, at].max() > 1 for at in (4, 5)):
        return True  # a confidence and a track id
    if spec.get("task") in ("segment", "obb") or len({n for n in lengths if n > 6}) > 1:
        return False  # keypoints are as many in every row
    boxes = _corners(values)
    if ((boxes < -_SLACK) | (boxes > 1 + _SLACK)).any(1).mean() > 0.2:
        return False
    if length == 6 and whole[4:].any() and (count > 1 or values[0, 4:].min() > 0.25):
        return True
    if length % 3 == 1 and np.isin(values[:, 6::3], (0, 1, 2)).all():
        return True  # keypoints and their visibility
    if length in (8, 9) and np.allclose(
        values[:, 0:2] + values[:, 4:6], values[:, 2:4] + values[:, 6:8], atol=1e-3
    ):
        return False  # turned rectangles

    def inside(points: np.ndarray) -> np.ndarray:
        low, high = boxes[:, None, :2] - _SLACK, boxes[:, None, 2:] + _SLACK
        return ((points >= low) & (points <= high)).all(2) | (points <= 0).all(2)

    # Keypoints lie in their box, but (width, height), taken for a point, need not.
    for step in (2, 3):
        points = values[:, 4 : length - (length - 4) % step].reshape(count, -1, step)[..., :2]
        if (length - 4) % step < 2 and inside(points).mean() >= 0.8:
            if inside(values[:, None, 2:4]).mean() < 0.75:
                return True
            raise ValueError(
                f"its {length} values may be a polygon, or a box and keypoints. Say which in a "
                "data.yaml, with `task: segment` or a `kpt_shape` line"
            )
    return False
