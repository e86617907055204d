import numpy as np
import pytest

from mmillume.evaluation import Detections
from mmillume.evaluation.label_free import label_free_score

RATES = np.array([2.0, 1.0])


def found(lefts, labels, scores):
    boxes = np.array([[left, 0, left + 10, 10] for left in lefts]).reshape(-1, 4)
    return [Detections(boxes, np.array(labels, int), np.array(scores))]


GOOD = found([0, 20, 40], [0, 0, 1], [0.9, 0.7, 0.6])


def test_agreeing_views_score_the_mean_confidence_of_the_classes():
    assert label_free_score(GOOD, GOOD, RATES) == pytest.approx(100 * (0.8 + 0.6) / 2)


def test_disagreement_lowers_the_score():
    moved = found([0, 20, 60], [0, 0, 1], [0.9, 0.7, 0.6])
    assert label_free_score(GOOD, moved, RATES) == pytest.approx(50 * 0.7)


def test_missing_objects_count_against_a_confident_model():
    picky = found([0], [0], [1.0])
    assert label_free_score(picky, picky, RATES) == pytest.approx(50 * 0.25)


def test_a_class_that_the_source_lacks_is_left_out():
    assert label_free_score(GOOD, GOOD, np.array([2.0, 1.0, 0])) == pytest.approx(70)


def test_detecting_nothing_scores_zero():
    nothing = found([], [], [])
    assert label_free_score(nothing, nothing, RATES) == 0
