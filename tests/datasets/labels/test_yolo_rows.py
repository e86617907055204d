"""The rows that detectors, segmenters and pose models write in YOLO's label files."""

import numpy as np
import pytest

from mmillume.errors import UserError

BOLT, NUT = ("bolt", 8, 10, 32, 30), ("nut", 44, 15, 72, 45)
ROW, NUT_ROW = "0 0.25 0.4 0.3 0.4", "1 0.725 0.6 0.35 0.6"
NAMES = "names: [bolt, nut]\n"


def read_rows(tree, read, rows, spec=""):
    tree("images/a.png", {"labels/a.txt": rows, "data.yaml": f"{NAMES}train: images\n{spec}"})
    return read("data.yaml")["images/a.png"]


@pytest.mark.parametrize(
    "rows",
    [
        f"{ROW} 0.87\n{NUT_ROW} 0.5",
        f"{ROW} 0.87 1\n{NUT_ROW} 0.5 1",
        f"{ROW} 0.87\n{NUT_ROW} 0.5 2",
        f"{ROW} 12 0.87\n{NUT_ROW} 13 0.5",
        f"{ROW} 0.15 0.3 0.35 0.5\n{NUT_ROW} 0.6 0.4 0.85 0.8",
        f"{ROW} 0.15 0.3 2 0 0 0\n{NUT_ROW} 0.6 0.4 1 0.85 0.8 2",
        f"{ROW} 0.15 0.3 0.9 0.35 0.5 0.7 0.88\n{NUT_ROW} 0.6 0.4 0.6 0.85 0.8 0.9 0.95",
        f"{ROW}\n{NUT_ROW}".replace(".", ","),
        f"{ROW}\n{NUT_ROW}".replace(" ", ","),
        f"{ROW}\n{NUT_ROW}".replace(" ", ", "),
        f"{ROW}\n{NUT_ROW}".replace(".", ",").replace(" ", ";"),
        "0 0.25 0.4 -0.3 0.4\n1 0.725 0.6 0.35 -0.6",
        "0 .1 .2 .4 .2 .4 .6 .1 .6\n1 .55 .3 .9 .3 .9 .9 .55 .9",
        "0 .1 .2 .4 .2 .4 .6 .1 .6 0.9\n1 .55 .3 .9 .3 .9 .9 .55 .9 0.99",
        f"{ROW}\n1 .55 .3 .9 .3 .9 .9 .6 .9 .55 .5",
    ],
)
def test_yolo_rows(rows, tree, read):
    assert read_rows(tree, read, rows) == [BOLT, NUT]


@pytest.mark.parametrize("points", [3, 4, 5, 8])
def test_small_polygons_are_not_taken_for_keypoints(points, tree, read):
    rng = np.random.default_rng(points)
    shapes = rng.uniform(0.05, 0.85, (40, 1, 2)) + rng.uniform(0, 0.1, (40, points, 2))
    rows = "\n".join("0 " + " ".join(map(str, shape.ravel())) for shape in shapes)
    found = [item[1:] for item in read_rows(tree, read, rows)]
    np.testing.assert_allclose(
        found, np.c_[shapes.min(1), shapes.max(1)] * [80, 50, 80, 50], 0, 0.01
    )


def test_a_row_that_may_be_either_is_refused(tree, read):
    row = "0 0.5 0.5 0.6 0.6 0.4 0.4 0.7 0.3"
    with pytest.raises(UserError, match=r"a\.txt, line 1: .*polygon.*kpt_shape"):
        read_rows(tree, read, row)
    assert read_rows(tree, read, row, "kpt_shape: [2, 2]") == [("bolt", 16, 10, 64, 40)]
    assert read_rows(tree, read, row, "task: segment") == [("bolt", 32, 15, 56, 30)]
