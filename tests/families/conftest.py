"""Stock configs, shrunk until a step takes milliseconds."""

import copy
from functools import cache

import pytest
import torch
from mmdet.registry import MODELS
from mmengine import Config
from mmengine.model import revert_sync_batchnorm

from mmillume.configure.stock import BASE, model_settings
from mmillume.configure.stock_model import read_stock
from mmillume.models.class_rows import with_classes
from mmillume.models.coco_detr import MMDET_CONFIGS
from mmillume.paths import CONFIGS

STOCK_CLASSES = ("green", "blue", "grey", "red")  # the tiny data has red and blue, in that order
NAMES = {
    "faster": "faster_rcnn/faster-rcnn_r50_fpn_1x_coco",
    "cascade-mask": "cascade_rcnn/cascade-mask-rcnn_r50_fpn_1x_coco",
    "mask-swin": "swin/mask-rcnn_swin-t-p4-w7_fpn_1x_coco",
    "retinanet": "retinanet/retinanet_r50_fpn_1x_coco",
    "retinanet-timm": "timm_example/retinanet_timm-tv-resnet50_fpn_1x_coco",
    "fcos": "fcos/fcos_r50-caffe_fpn_gn-head_1x_coco",
    "atss": "atss/atss_r50_fpn_1x_coco",
    "rtmdet": "rtmdet/rtmdet_tiny_8xb32-300e_coco",
    "detr": "detr/detr_r50_8xb2-150e_coco",
    "deformable": "deformable_detr/deformable-detr_r50_16xb2-50e_coco",
    "deformable-2": "deformable_detr/deformable-detr-refine-twostage_r50_16xb2-50e_coco",
    "dino": "dino/dino-4scale_r50_8xb2-12e_coco",
}
_SMALL = dict(
    fc_out_channels=32,
    feedforward_channels=32,
    stacked_convs=1,
    num_layers=2,
    num_queries=12,
    num_dn_queries=8,
    nms_pre=60,
    max_per_img=12,
    num=16,
    score_thr=0.001,
    frozen_stages=-1,
    pretrained=None,
    init_cfg=None,
)
_WIDTHS = ("in_channels", "out_channels", "feat_channels", "conv_out_channels")


def _smaller(value, narrow):
    if isinstance(value, list):
        return [_smaller(item, narrow) for item in value]
    if not isinstance(value, dict):
        return value
    widths = {key: 64 for key in _WIDTHS if narrow and value.get(key) == 256}
    own = {key: _SMALL[key] if key in _SMALL else _smaller(v, narrow) for key, v in value.items()}
    return own | widths


def shrink(model):
    """A stock ``model`` with the same kinds of parts, but few and narrow."""
    model = with_classes(_smaller(model, "encoder" not in model), len(STOCK_CLASSES), masks=True)
    backbone, neck = model["backbone"], model.get("neck")
    neck = neck[0] if isinstance(neck, list) else neck
    if backbone["type"] == "CSPNeXt":
        backbone.update(widen_factor=0.125)
        neck.update(in_channels=[32, 64, 128], out_channels=16)
        model["bbox_head"].update(in_channels=16, feat_channels=16)
    elif backbone["type"] == "SwinTransformer":
        backbone.update(embed_dims=24, depths=[1] * 4, window_size=2)
        neck.update(in_channels=[24, 48, 96, 192])
    elif backbone["type"].endswith("TIMMBackbone"):
        backbone.update(type="TimmBackbone", model_name="resnet10t", channels=(8, 16, 32, 64))
        neck.update(in_channels=[8, 16, 32, 64])
    elif backbone["type"] == "ResNet" and neck and isinstance(neck["in_channels"], list):
        divisor = 8 if backbone["depth"] < 50 else 32
        backbone.update(depth=18, base_channels=8, zero_init_residual=False)
        neck.update(in_channels=[width // divisor for width in neck["in_channels"]])
    return model


@pytest.fixture(scope="session")
def stock_file(tmp_path_factory):
    """Write the shrunken config of one of ``NAMES`` as a user's own, and return its path."""

    @cache
    def write(name):
        source = MMDET_CONFIGS / f"{NAMES.get(name, name)}.py"
        config = Config.fromfile(source, import_custom_modules=False).to_dict()
        dataset = config["test_dataloader"]["dataset"]
        dataset["metainfo"] = dict(classes=STOCK_CLASSES)
        for step in dataset["pipeline"]:
            step.update({"scale": (96, 64)} if "scale" in step else {})
            step.update({"size": (96, 96)} if "size" in step else {})
        own = dict(model=shrink(config["model"]), test_dataloader=dict(dataset=dataset))
        path = tmp_path_factory.mktemp("stock") / "mine.py"
        path.write_text("".join(f"{key} = {value!r}\n" for key, value in own.items()))
        return path

    return write


@pytest.fixture(scope="session")
def stock_model(stock_file):
    """Make a shrunken stock detector whose weights are random, but the same each time."""

    def make(name):
        torch.manual_seed(0)
        model = revert_sync_batchnorm(MODELS.build(Config.fromfile(stock_file(name)).model))
        model.init_weights()
        with torch.no_grad():  # many layers start at zero, which would hide a wrong row
            for key, weight in model.named_parameters():  # and RTMDet's boxes would have no area
                weight += 0.03 * torch.randn_like(weight) + ("rtm_reg" in key and "bias" in key)
            if name == "rtmdet":  # without real statistics its features vanish, and all scores tie
                for layer in model.modules():
                    if hasattr(layer, "running_mean"):
                        layer.momentum = 1
                model.bbox_head(model.extract_feat(torch.randn(4, 3, 96, 96)))
        return model

    return make


@pytest.fixture(scope="session")
def adapted_settings(stock_file):
    """Make the ``model`` settings that adapt a shrunken stock detector."""

    @cache
    def derive(name, attention):
        base = Config.fromfile(CONFIGS / BASE).to_dict()["model"]
        return base | model_settings(read_stock(stock_file(name)), None, attention)

    def make(name, classes=STOCK_CLASSES, attention=False):
        own = dict(classes=classes, train_norm=False, speed=dict(bf16=False))
        return copy.deepcopy(derive(name, attention)) | own

    return make


@pytest.fixture(scope="session")
def adapted_model(adapted_settings, stock_model):
    """Make the adapted form of ``stock_model``, with the same weights."""

    def make(name, **options):
        model = MODELS.build(adapted_settings(name, **options))
        model.detector.load_state_dict(stock_model(name).state_dict())
        return model

    return make


@pytest.fixture(params=NAMES)
def name(request):
    return request.param
