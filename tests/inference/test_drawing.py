import numpy as np
import pytest
from PIL import Image

from mmillume.datasets.drawing import grid, make_palette, save_picture
from mmillume.evaluation import Detections
from mmillume.inference.drawing import draw_detections, side_by_side

BLUE = np.full((100, 200, 3), (90, 0, 0), np.uint8)  # BGR
FOUND = Detections([[20, 40, 60, 80], [120, 40, 160, 80]], [1, 0], [0.9, 0.4])
NOTHING = Detections([], [], [])


def test_boxes_follow_the_resizing_and_the_threshold():
    picture = draw_detections(BLUE, FOUND, ["a", "b"], long_side=400)
    assert picture.size == (400, 200)
    assert picture.getpixel((40, 120)) == picture.getpixel((80, 160)) == make_palette(2)[1]
    assert picture.getpixel((80, 120)) == picture.getpixel((240, 120)) == (0, 0, 90)
    assert (BLUE == (90, 0, 0)).all()


def test_labels_are_drawn_at_any_threshold():
    labels = FOUND._replace(scores=[np.nan] * 2)
    assert draw_detections(BLUE, labels, ["a", "b"], 1).getpixel((120, 60)) == make_palette(2)[0]


def test_a_crowd_is_not_hidden_by_names():
    corners = np.mgrid[20:600:30, 20:450:30].reshape(2, -1).T
    crowd = Detections(np.hstack([corners, corners + 28]), np.zeros(300, int), np.full(300, 0.9))
    picture = draw_detections(np.zeros((480, 640, 3), np.uint8), crowd, ["cell"])
    assert np.asarray(picture).any(axis=2).mean() < 0.25


def test_each_model_has_its_column():
    columns = {"before": [NOTHING, NOTHING], "after": [NOTHING, FOUND]}
    sheet = np.asarray(side_by_side([BLUE, BLUE], columns, ["a", "b"], long_side=200))
    rows, cells = (sheet == make_palette(2)[1]).all(axis=2).nonzero()
    assert rows.min() > sheet.shape[0] / 2 and cells.min() > sheet.shape[1] / 2
    with pytest.raises(ValueError):
        side_by_side([BLUE], columns, ["a", "b"])


def test_any_name_stays_within_its_column(tmp_path):
    tile = Image.new("RGB", (80, 20), "white")
    sheet = grid([[tile, tile]], ["long\n猫\udcff" * 20, ""])
    inked = (np.asarray(sheet) < 255).any(axis=(0, 2))
    assert inked[:86].any() and not inked[90:].any()
    save_picture(sheet, tmp_path / "sheet.JPG")
    assert Image.open(tmp_path / "sheet.JPG").format == "JPEG"


def test_each_class_has_its_threshold():
    picture = draw_detections(BLUE, FOUND, ["a", "b"], threshold=[0.3, 0.95])
    assert picture.getpixel((120, 60)) == make_palette(2)[0]
    assert picture.getpixel((20, 60)) == (0, 0, 90)


@pytest.mark.parametrize("count", [4, 400])
def test_small_objects_stay_visible_in_a_large_picture(count):
    corners = np.mgrid[1000:1400:20, 1000:1400:20].reshape(2, -1).T[:count]
    crowd = Detections(np.hstack([corners, corners + 8]), np.zeros(count, int), np.ones(count))
    drawn = np.asarray(draw_detections(np.zeros((2000, 3000, 3), np.uint8), crowd, ["person"]))
    assert not any(drawn[y + 1 : y + 8, x + 1 : x + 8].any() for x, y in corners)
    assert all(drawn[y, x].any() for x, y in corners)
    assert tuple(drawn[0, 0]) == make_palette(1)[0]  # the legend
