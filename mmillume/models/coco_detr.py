"""The original DETR's COCO weights, from Hugging Face, in MMDetection's own DETR."""

import re
from pathlib import Path

import mmdet
import torch
from mmdet.datasets import CocoDataset
from mmdet.models.detectors import DETR
from mmdet.registry import MODELS
from mmengine import Config, DefaultScope
from torch import Tensor

COCO_DETR = "facebook/detr-resnet-50"
COCO_CLASSES: tuple[str, ...] = CocoDataset.METAINFO["classes"]
MMDET_CONFIGS = Path(mmdet.__file__).parent / ".mim" / "configs"
DETR_CONFIG = MMDET_CONFIGS / "detr" / "detr_r50_8xb2-150e_coco.py"

# The file has a row for each of COCO's category ids, used or not, and a last for the background.
_UNUSED_IDS = {0, 12, 26, 29, 30, 45, 66, 68, 69, 71, 83}
_RENAMED = {
    r"^model\.backbone\.conv_encoder\.model": "backbone",
    r"^model\.input_projection": "neck.convs.0.conv",
    r"^model\.query_position_embeddings": "query_embedding",
    r"^model\.decoder\.layernorm": "decoder.post_norm",
    r"^model\.": "",
    r"self_attn_layer_norm": "norms.0",
    r"encoder_attn_layer_norm": "norms.1",
    r"^(encoder.*)final_layer_norm": r"\1norms.1",
    r"final_layer_norm": "norms.2",
    r"self_attn": "self_attn.attn",
    r"encoder_attn": "cross_attn.attn",
    r"fc1": "ffn.layers.0.0",
    r"fc2": "ffn.layers.1",
    r"^class_labels_classifier": "bbox_head.fc_cls",
    r"^bbox_predictor\.layers\.0": "bbox_head.reg_ffn.layers.0.0",
    r"^bbox_predictor\.layers\.1": "bbox_head.reg_ffn.layers.1",
    r"^bbox_predictor\.layers\.2": "bbox_head.fc_reg",
}


def is_hub_detr(weights: dict[str, Tensor]) -> bool:
    """Whether ``weights`` are a COCO DETR's, in Hugging Face's layout."""
    return len(weights.get("class_labels_classifier.bias", ())) == 92


def convert_detr(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """Hugging Face's DETR as the state dict of MMDetection's, for ``COCO_CLASSES``."""
    converted = {}
    for key, value in weights.items():
        for pattern, replacement in _RENAMED.items():
            key = re.sub(pattern, replacement, key)
        converted[key] = value
    for key in [key for key in converted if ".q_proj." in key]:
        parts = [converted.pop(key.replace("q_proj", f"{part}_proj")) for part in "qkv"]
        converted[key.replace("q_proj.", "in_proj_")] = torch.cat(parts)
    rows = [row for row in range(92) if row not in _UNUSED_IDS]
    for key in ("bbox_head.fc_cls.weight", "bbox_head.fc_cls.bias"):
        converted[key] = converted[key][rows]
    return converted


def build_detr() -> DETR:
    """MMDetection's DETR-R50, with no weights yet. Its labels index ``COCO_CLASSES``."""
    with DefaultScope.overwrite_default_scope("mmdet"):
        return MODELS.build(Config.fromfile(DETR_CONFIG).model)
