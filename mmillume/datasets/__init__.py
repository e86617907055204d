"""Datasets, label readers and the image pipeline. Importing this registers them."""

from mmillume.compat import config_text  # noqa: F401
from mmillume.datasets import class_folders, demo, labelled, paired, transforms, unlabelled  # noqa: F401
