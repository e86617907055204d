"""The kinds of MMDetection detector that can be adapted. Each is known by its base class."""

from mmdet.models.detectors import BaseDetector

from mmillume.errors import UserError
from mmillume.models.families.base import Family, Frames
from mmillume.models.families.dense import Dense
from mmillume.models.families.query import QueryBased
from mmillume.models.families.two_stage import TwoStage

__all__ = ["FAMILIES", "Family", "Frames", "family_of"]

FAMILIES: tuple[type[Family], ...] = (TwoStage, Dense, QueryBased)


def family_of(detector: type[BaseDetector]) -> type[Family]:
    """The family whose way of training and detecting ``detector`` inherits unchanged."""
    for family in FAMILIES:
        if all(getattr(detector, m, None) is getattr(family.BASE, m) for m in ("loss", "predict")):
            return family
    raise UserError(
        f"{detector.__name__} cannot be adapted: it does not train and detect as MMDetection's "
        "two-stage, dense or query-based box detectors do."
    )
