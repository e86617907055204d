"""Scores of a model, and tables of finished runs."""

from mmillume.evaluation.ap import Detections, Truth, average_precision
from mmillume.evaluation.metrics import DetectionAP

__all__ = ["DetectionAP", "Detections", "Truth", "average_precision"]
