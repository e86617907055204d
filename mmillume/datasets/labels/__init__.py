"""Readers and writers for COCO, VOC and YOLO labels."""

from mmillume.datasets.labels.sets import read_labels

__all__ = ["read_labels"]
