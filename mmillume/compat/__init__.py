"""Workarounds for mmcv, MMEngine, mim and torch."""

from mmillume.compat import startup

startup.install()  # a notebook that was open during the install has not run ``mmillume.pth``
