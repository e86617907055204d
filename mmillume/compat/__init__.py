"""Workarounds for mmcv, MMEngine, mim and older releases of torch."""
