"""Whether adapting helped, judged without a target label."""

from typing import NamedTuple

import numpy as np

from mmillume.evaluation.label_free import label_free_scores
from mmillume.evaluation.matching import Truth
from mmillume.evaluation.observed import Observed
from mmillume.evaluation.scores import Scored

HELPED, DID_NOT_HELP, TOO_CLOSE = "helped", "did not help", "too close to call"
_MARGIN = 0.1  # of the baseline's score; smaller leads have gone the wrong way
_DRAWS = 200
_SURE = 0.9  # the precision, on the source, of what the baseline counts as sure of
_LEAST_SURE = 20  # fewer such objects show nothing
_LEAST_KEPT = 0.5


class Verdict(NamedTuple):
    outcome: str  # one of the three above
    baseline: float  # the label-free scores
    adapted: float
    interval: tuple[float, float]  # of their difference, over 90% of redrawn target images
    kept: float | None  # the share of the baseline's sure objects that the adapted model finds

    @property
    def winner(self) -> str:
        """The model to use. Close calls go to "adapted", which has seldom been much worse."""
        return "baseline" if self.outcome == DID_NOT_HELP else "adapted"

    def __str__(self) -> str:
        scores = (
            f"Without target labels, the adapted model scores {self.adapted:.1f} and the baseline "
            f"{self.baseline:.1f}"
        )
        if self.kept is not None and self.kept < _LEAST_KEPT:
            scores += f", but it finds only {self.kept:.0%} of what the baseline is sure of"
        start = "It is" if self.outcome == TOO_CLOSE else "Adapting"
        return f"{start} {self.outcome}. {scores}."


def judge(baseline: Observed, adapted: Observed) -> Verdict:
    """Compare the two label-free scores, allowing for the choice of target images.

    A teacher makes its student confident even where both are wrong. So the adapted model must also
    still find most of the objects that the baseline is sure of.
    """
    random, count = np.random.default_rng(0), len(baseline.target)

    def scores(images: np.ndarray) -> list[float]:
        both = (baseline, adapted)
        return label_free_scores([s._replace(target=[s.target[i] for i in images]) for s in both])

    first, second = scores(np.arange(count))
    gains = [np.diff(scores(random.integers(count, size=count)))[0] for _ in range(_DRAWS)]
    low, high = np.quantile(gains, [0.05, 0.95]).tolist()
    kept, margin = _kept(baseline, adapted), _MARGIN * first
    if (kept is not None and kept < _LEAST_KEPT) or (high < 0 and first - second > margin):
        outcome = DID_NOT_HELP
    else:
        outcome = HELPED if low > 0 and second - first > margin else TOO_CLOSE
    return Verdict(outcome, first, second, (low, high), kept)


def _kept(baseline: Observed, adapted: Observed) -> float | None:
    limits = np.array(
        [
            own.threshold[own.precision >= 100 * _SURE].min(initial=np.inf)
            for own in baseline.source.curves
        ]
    )
    truths = []
    for boxes, labels, scores in (map(np.asarray, found) for found in baseline.target):
        sure = scores >= limits[labels]
        truths.append(Truth(boxes[sure], labels[sure]))
    agreed = Scored(adapted.target, truths, len(limits))
    if agreed.objects.sum() < _LEAST_SURE:
        return None
    missed, _ = agreed.mistakes(adapted.source.best_thresholds)
    return float(1 - missed.sum() / agreed.objects.sum())
