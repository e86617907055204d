"""Scores of a model, and tables of finished runs."""

from mmillume.evaluation.ap import average_precision
from mmillume.evaluation.matching import Detections, Truth
from mmillume.evaluation.metrics import ClassAccuracy, DetectionAP

__all__ = ["ClassAccuracy", "DetectionAP", "Detections", "Truth", "average_precision"]
