"""Scores of a model, and what its run has logged. Importing this imports no torch."""

from mmillume.evaluation.ap import average_precision
from mmillume.evaluation.matching import Detections, Truth

__all__ = ["Detections", "Truth", "average_precision"]
