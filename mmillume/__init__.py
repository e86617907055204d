"""Unsupervised domain-adaptive object detection for MMDetection.

Every Python process imports this file at start-up (see ``compat.startup``), so it imports nothing.
``import mmillume.plugin`` registers the package's parts with MMDetection.
"""

__version__ = "0.1.0"
