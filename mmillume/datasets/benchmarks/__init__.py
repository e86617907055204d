"""Converters from the benchmarks' official layouts to the files that the configs read."""

from mmillume.datasets.benchmarks.convert import prepare

__all__ = ["prepare"]
