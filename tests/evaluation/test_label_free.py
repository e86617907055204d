import numpy as np
import pytest

from mmillume.evaluation import Detections, Truth
from mmillume.evaluation.label_free import label_free_scores
from mmillume.evaluation.observed import Observed
from mmillume.evaluation.scores import Scored

RATES = np.array([2.0, 1.0])


def found(lefts, labels, scores):
    boxes = np.array([[left, 0, left + 10, 10] for left in lefts]).reshape(-1, 4)
    return [Detections(boxes, np.array(labels, int), np.array(scores))]


GOOD = found([0, 20, 40], [0, 0, 1], [0.9, 0.7, 0.6])
TRUTH = [Truth(GOOD[0].boxes, GOOD[0].labels)]


def score(on_target, on_source=GOOD, rates=RATES):
    """Scored beside a model that finds all three objects."""
    pairs = [(on_target, on_source), (GOOD, GOOD)]
    return label_free_scores([Observed(Scored(s, TRUTH, len(rates)), t, rates) for t, s in pairs])[
        0
    ]


def test_a_perfect_source_leaves_the_mean_confidence_of_the_classes():
    assert score(GOOD) == pytest.approx(100 * (0.8 + 0.6) / 2)


def test_mistakes_on_the_source_lower_the_score():
    assert score(GOOD, found([0, 20, 60], [0, 0, 1], [0.9, 0.7, 0.6])) == pytest.approx(50 * 0.7)


def test_missing_objects_count_against_a_confident_model():
    assert score(found([0], [0], [1.0])) == pytest.approx(100 * 0.25)


def test_detections_beyond_the_expected_number_do_not_count():
    assert score(found([60, 0, 20, 40], [0, 0, 0, 1], [0.1, 0.9, 0.7, 0.6])) == pytest.approx(70)


def test_a_class_that_the_source_lacks_is_left_out():
    assert score(GOOD, rates=np.array([2.0, 1.0, 0])) == pytest.approx(70)


def test_detecting_nothing_scores_zero():
    nothing = found([], [], [])
    assert score(nothing) == 0
    assert label_free_scores([Observed(Scored(GOOD, TRUTH, 2), nothing, RATES)]) == [0]


def test_a_sparse_target_does_not_reward_guessing():
    guessing = found(range(0, 600, 20), [0, 0, 1] * 10, [0.4] * 30)
    assert score(GOOD, rates=10 * RATES) == pytest.approx(70)
    assert score(guessing, rates=10 * RATES) == pytest.approx(40)
