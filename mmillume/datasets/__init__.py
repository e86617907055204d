"""Datasets, label readers and the image pipeline. ``mmillume.plugin`` registers them."""
