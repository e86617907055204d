"""The detector and its parts. Importing this package registers them."""

from mmillume.models.adaptive import AdaptiveModel
from mmillume.models.base_detector import AdaptiveDetector
from mmillume.models.classifier import UDAClassifier
from mmillume.models.detector import UDADetector
from mmillume.models.fusion import DinoResNet
from mmillume.models.safm import SAFM, SAFMNeck
from mmillume.models.stock_detector import UDAStockDetector
from mmillume.models.timm_backbone import TimmBackbone
from mmillume.models.vgg import VGG16, VGGBBoxHead

__all__ = [
    "SAFM",
    "VGG16",
    "AdaptiveDetector",
    "AdaptiveModel",
    "DinoResNet",
    "SAFMNeck",
    "TimmBackbone",
    "UDAClassifier",
    "UDADetector",
    "UDAStockDetector",
    "VGGBBoxHead",
]
