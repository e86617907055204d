"""Gives MMDetection the function registry that ``DetInferencer`` looks for, and warns without."""

from mmengine.registry import FUNCTIONS, Registry

if "mmdet" not in FUNCTIONS.children:
    Registry("function", parent=FUNCTIONS, scope="mmdet", locations=["mmdet"])
