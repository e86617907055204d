"""Datasets, label readers and the image pipeline. Importing this registers them."""

from mmillume.datasets import labelled, paired, transforms, unlabelled  # noqa: F401
