import numpy as np
import pytest

from mmillume.evaluation import Detections, Truth
from mmillume.evaluation.confusion import confusion_matrix
from mmillume.evaluation.observed import Observed
from mmillume.evaluation.scores import Scored
from mmillume.evaluation.thresholds import choose_thresholds
from mmillume.evaluation.verdict import DID_NOT_HELP, HELPED, TOO_CLOSE, judge

BOXES = np.array([[0, 0, 10, 10], [20, 0, 30, 10], [40, 0, 50, 10]])
LABELS = np.array([0, 0, 1])


def model(confidence, seed=0, labels=LABELS, shift=0):
    """It is right on the source, and about this confident of three boxes in each target image."""
    random = np.random.default_rng(seed)
    on_source = [Detections(BOXES, LABELS, random.uniform(0.5, 1, 3)) for _ in range(30)]
    scores = (confidence + random.normal(0, 0.1, (60, 3))).clip(0, 1)
    on_target = [Detections(BOXES + shift, labels, own) for own in scores]
    return Observed(Scored(on_source, [Truth(BOXES, LABELS)] * 30, 2), on_target, np.array([2, 1]))


@pytest.mark.parametrize(
    "adapted, outcome, winner",
    [
        (model(0.85), HELPED, "adapted"),
        (model(0.6), DID_NOT_HELP, "baseline"),
        (model(0.71), TOO_CLOSE, "adapted"),
        (model(0.69), TOO_CLOSE, "adapted"),
    ],
)
def test_the_outcome_follows_the_confidence(adapted, outcome, winner):
    verdict = judge(model(0.7), adapted)
    assert (verdict.outcome, verdict.winner) == (outcome, winner)
    assert outcome in str(verdict)


@pytest.mark.parametrize("spoilt", [dict(labels=1 - LABELS), dict(shift=100)])
def test_a_model_that_is_confidently_wrong_on_the_target_did_not_help(spoilt):
    verdict = judge(model(0.6), model(0.95, **spoilt))
    assert verdict.adapted > verdict.baseline
    assert (verdict.outcome, verdict.winner) == (DID_NOT_HELP, "baseline")
    assert "only 0%" in str(verdict)


def test_a_blind_baseline_has_no_say():
    assert judge(model(0.1), model(0.9, shift=100)).outcome == HELPED


def test_confusions_are_counted_once_and_ignore_regions_not_at_all():
    truth = Truth([*BOXES, [60, 0, 90, 30]], [0, 0, 1, 1], [False, False, False, True])
    found = Detections(
        [BOXES[0], BOXES[0], BOXES[1], BOXES[2], [62, 2, 70, 10], [100, 0, 110, 10]],
        [0, 1, 1, 1, 0, 0],
        [0.9, 0.8, 0.7, 0.2, 0.9, 0.6],
    )
    counts = confusion_matrix(Scored([found], [truth], 2), 0.5)
    assert counts.tolist() == [[1, 1, 0], [0, 0, 1], [1, 1, 0]]


def test_a_threshold_lies_midway_between_right_and_wrong_detections():
    found = Detections([BOXES[0], BOXES[1] + 100], [0, 0], [0.905, 0.305])
    source = Scored([found], [Truth(BOXES[:1], [0])], 2)
    chosen = choose_thresholds(source)
    assert chosen == pytest.approx([0.605, 0.5], abs=0.006)  # the second class was never seen
