"""Datasets, label readers and the image pipeline. Importing this registers them."""

from mmillume.datasets import labelled, transforms, unlabelled  # noqa: F401
