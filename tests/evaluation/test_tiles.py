import numpy as np
import pytest

from mmillume.evaluation.tiles import detect_in_tiles, tile_grid

WINDOW = (160, 100)


def seeing(boxes, labels=None, least_visible=0.2, jitter=0.0):
    """A detector that knows ``boxes``, and reports what part of each is in its window."""
    boxes = np.array(boxes, np.float32).reshape(-1, 4)
    labels = np.zeros(len(boxes), int) if labels is None else np.asarray(labels)
    random = np.random.default_rng(0)

    def detect(rows, columns):
        detect.windows.append((columns.stop - columns.start, rows.stop - rows.start))
        corner, end = np.tile([columns.start, rows.start], 2), np.tile([columns.stop, rows.stop], 2)
        parts = boxes.clip(corner, end) - corner
        visible = (parts[:, 2:] - parts[:, :2]).prod(1) / (boxes[:, 2:] - boxes[:, :2]).prod(1)
        shown = visible > least_visible
        moved = parts[shown] + random.uniform(-jitter, jitter, (shown.sum(), 4))
        # A piece may well score more than the whole object.
        return moved.clip(0, end - corner), labels[shown], random.uniform(0.6, 1, shown.sum())

    detect.windows = []
    return detect


def assert_each_once(found, boxes, tolerance=0.01):
    distance = np.abs(found.boxes[:, None] - np.array(boxes)).max(axis=2)
    assert len(found.boxes) == len(boxes)
    assert distance.min(axis=0).max() <= tolerance


@pytest.mark.parametrize("size", [(160, 100), (161, 100), (50, 700), (1003, 517), (1, 1)])
def test_windows_cover_the_frame_and_stay_in_it(size):
    covered = np.zeros(size[::-1], bool)
    for x1, y1, x2, y2 in tile_grid(size, WINDOW):
        assert covered[y1:y2, x1:x2].shape == (min(size[1], 100), min(size[0], 160))
        covered[y1:y2, x1:x2] = True
    assert covered.all()


@pytest.mark.parametrize(("largest", "jitter"), [(15, 0), (75, 0), (75, 1)])
def test_every_object_is_found_once_and_whole(largest, jitter):
    random = np.random.default_rng(largest)
    cells = np.mgrid[0:1500:83, 0:900:83].reshape(2, -1).T
    sides = random.uniform(10, largest, cells.shape)
    corners = cells + random.uniform(0, 83 - sides)
    boxes, labels = np.hstack([corners, corners + sides]), random.integers(0, 3, len(cells))
    detect = seeing(boxes, labels, jitter=jitter)
    found = detect_in_tiles(detect, (1577, 913), WINDOW)
    assert_each_once(found, boxes, jitter + 0.01)
    assert np.bincount(found.labels).tolist() == np.bincount(labels).tolist()
    assert (np.diff(found.scores) <= 0).all() and set(detect.windows) == {WINDOW}


def test_small_objects_cost_no_further_window():
    detect = seeing([[x, 45, x + 8, 53] for x in range(0, 990, 11)])
    assert len(detect_in_tiles(detect, (1000, 100), WINDOW).boxes) == 90
    assert len(detect.windows) == len(tile_grid((1000, 100), WINDOW))


def test_an_object_larger_than_a_window_is_joined_from_its_pieces():
    boxes = [[100, 60, 520, 290], [530, 60, 560, 290], [200, 150, 220, 170]]
    found = detect_in_tiles(seeing(boxes, [0, 0, 1], least_visible=0), (700, 400), WINDOW)
    assert_each_once(found, boxes)


def test_what_the_model_keeps_in_one_window_stays():
    boxes = [[140, 40, 150, 60], [141, 40, 151, 60], [140, 40, 150, 60]]
    found = detect_in_tiles(seeing(boxes[::2], [0, 1]), (295, 100), WINDOW)
    assert sorted(found.labels) == [0, 1]
    alone = np.subtract(boxes, [100, 0, 100, 0])
    assert len(detect_in_tiles(seeing(alone), (295, 100), WINDOW).boxes) == 3


def test_windows_that_disagree_on_the_class_give_one_box():
    def detect(rows, columns):
        left = 142 - columns.start
        return [[left, 40, left + 10, 60]], [columns.start > 0], [0.9 - columns.start / 1000]

    found = detect_in_tiles(detect, (295, 100), WINDOW)
    assert (found.boxes.tolist(), found.labels.tolist()) == ([[142, 40, 152, 60]], [0])


def test_a_piece_that_is_nothing_when_seen_whole_is_dropped():
    def detect(rows, columns):
        return ([[150, 40, 160, 60]], [0], [0.9]) if columns.start == 0 else ([], [], [])

    assert [field.shape for field in detect_in_tiles(detect, (295, 100), WINDOW)] == [
        (0, 4),
        (0,),
        (0,),
    ]


def test_an_empty_frame_gives_nothing():
    assert detect_in_tiles(seeing([]), (500, 500), WINDOW).boxes.shape == (0, 4)
