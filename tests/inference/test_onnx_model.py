import json

import cv2
import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from mmdet.registry import MODELS
from mmengine import Config

from mmillume.engine.checkpoints import write_checkpoint
from mmillume.errors import UserError
from mmillume.evaluation import Detections
from mmillume.inference.export import export
from mmillume.inference.onnx_model import OnnxPredictor
from mmillume.inference.onnx_writer import check_match, count_matches, write_onnx
from mmillume.inference.portable import PortableAttention
from mmillume.inference.predictor import Predictor
from mmillume.models.safm import SelfAttention
from mmillume.paths import CONFIGS

NARROW = dict(base_channels=8, stem_channels=8, zero_init_residual=False)


def blocks(*stages):
    return [dict(after=stage, channels=width, hidden=(8,), max_keys=60) for stage, width in stages]


# The shipped layouts, made narrow. The sizes below need one, two and three rounds of key pooling.
LAYOUTS = {
    "r18": {
        "backbone": NARROW | dict(base_channels=16, stem_channels=16),
        "neck.blocks": blocks(("layer1", 16), ("layer2", 32)),
        "rpn_head.in_channels": 64,
        "roi_head.bbox_roi_extractor.out_channels": 64,
        "roi_head.bbox_head.in_channels": 64,
    },
    "small": {
        "backbone": NARROW | dict(dino=dict(width=64, depth=2, side=4), taps=(1, 2)),
        "neck.blocks": blocks(("layer2", 16), ("inject.1", 32)),
        "neck.fpn": dict(in_channels=[16, 32], out_channels=16),
        "rpn_head": dict(in_channels=16, feat_channels=16),
        "roi_head.bbox_roi_extractor": dict(out_channels=16, finest_scale=12),
        "roi_head.bbox_head.in_channels": 16,
    },
    "vgg16": {"neck.blocks": blocks(("conv3_2", 256), ("conv4_2", 512))},
    "r50-fpn": {
        "backbone": NARROW,
        "neck.blocks": blocks(("layer1", 32), ("layer2", 64)),
        "neck.fpn": dict(in_channels=[32, 64, 128, 256], out_channels=16),
        "rpn_head": dict(in_channels=16, feat_channels=16),
        "roi_head.bbox_roi_extractor": dict(out_channels=16, finest_scale=12),
        "roi_head.bbox_head.in_channels": 16,
    },
}


def pattern(height, width):
    coarse = np.random.default_rng(height).integers(0, 256, (9, 9, 3), np.uint8)
    return cv2.resize(coarse, (width, height))


def save_random(config, path):
    """Save a model whose attention and heads, unlike a new one's, have a say in its detections."""
    model = MODELS.build(config.model)
    model.init_weights()
    for name, weight in model.named_parameters():
        if weight.dim() > 1 and not name.startswith("backbone"):
            gain = 0.3 if "reg" in name else 1
            torch.nn.init.normal_(weight, std=gain * weight[0].numel() ** -0.5)
    write_checkpoint(path, {"meta": {"cfg": config.pretty_text}, "state_dict": model.state_dict()})
    return path


@pytest.mark.parametrize("layout", LAYOUTS)
def test_onnx_matches_pytorch_at_sizes_that_were_not_traced(layout, tmp_path):
    recipe = "illume-plus" if layout == "small" else "illume"
    config = Config.fromfile(CONFIGS / f"recipes/{recipe}_{layout}.py")
    small = {
        "classes": ("a", "b", "c"),
        "pretrained_weights": None,
        "roi_head.bbox_head.fc_out_channels": 32,
        "test_cfg.rpn": dict(nms_pre=300, max_per_img=40),
        "test_cfg.rcnn.max_per_img": 30,
    }
    config.merge_from_dict({f"model.{k}": v for k, v in (small | LAYOUTS[layout]).items()})
    config.train_dataloader.dataset.target.pipeline[1].update(short_side=48, enlarge=False)
    checkpoint = save_random(config, tmp_path / "trained.pth")
    list(export(checkpoint, tmp_path / "model.pth"))

    ours, theirs = Predictor(checkpoint, device="cpu"), OnnxPredictor(tmp_path / "model.onnx")
    ours.prepare.short_side = theirs.prepare.short_side = 1000
    for size in [(33, 47), (64, 96), (201, 70), (131, 259)]:
        wanted, found = ours(pattern(*size)), theirs(pattern(*size))
        assert len(wanted.scores) == len(found.scores) > 2
        assert count_matches(wanted, found) == len(wanted.scores)

    for block in ours.model.neck.blocks:  # the comparison would notice a wrong attention
        block.attention.max_keys = 10**6
    assert count_matches(ours(pattern(*size)), found) < len(found.scores) / 2


def test_attention_in_several_blocks_equals_attention_in_one():
    attention = SelfAttention(16, max_keys=2000)
    torch.nn.init.normal_(attention.output.weight)
    pixels, valid = torch.randn(1, 96, 96, 16), torch.zeros(1, 96, 96, dtype=torch.bool)
    valid[:, :83, :91] = True
    portable = PortableAttention(attention, 96 * 96)
    assert portable.parts == 5
    torch.testing.assert_close(portable(pixels, valid), attention(pixels, valid))


def test_the_documented_interface_needs_only_onnxruntime(exported, trained_checkpoint, tiny_data):
    path = exported.with_suffix(".onnx")
    onnx.checker.check_model(str(path), full_check=True)
    session = onnxruntime.InferenceSession(str(path))
    metadata = session.get_modelmeta().custom_metadata_map
    assert json.loads(metadata["classes"]) == ["red", "blue"]
    assert json.loads(metadata["resize"])["short_side"] == 64
    assert [(put.name, put.shape) for put in session.get_inputs() + session.get_outputs()] == [
        ("image", ["height", "width", 3]),
        ("boxes", ["N", 4]),
        ("labels", ["N"]),
        ("scores", ["N"]),
    ]
    image = cv2.imread(str(tiny_data / "val/3.png"))
    wanted = Predictor(trained_checkpoint, device="cpu")(image)
    assert len(wanted.scores)
    for found, field in zip(session.run(None, {"image": image}), wanted, strict=True):
        np.testing.assert_allclose(found, field, atol=1e-3)


def test_onnx_gives_empty_results_and_takes_a_single_pixel(exported, tiny_config, tmp_path):
    path = exported.with_suffix(".onnx")
    found = OnnxPredictor(path, score_threshold=1)(pattern(40, 50))
    assert [field.shape for field in found] == [(0, 4), (0,), (0,)]
    assert (OnnxPredictor(path)(pattern(1, 1)).boxes <= 1).all()

    no_proposals = tiny_config({"model.test_cfg.rpn.min_bbox_size": 10**4})
    no_proposals.train_dataloader.dataset.target.pipeline[1].short_side = 48
    list(export(save_random(no_proposals, tmp_path / "a.pth"), tmp_path / "b.pth"))
    assert OnnxPredictor(tmp_path / "b.onnx")(pattern(40, 50)).boxes.shape == (0, 4)


def test_the_check_sees_other_weights_even_where_nothing_is_detected(exported):
    predictor, path = Predictor(exported, device="cpu"), exported.with_suffix(".onnx")
    predictor.model.roi_head.test_cfg["score_thr"] = 1
    matched, total = check_match(predictor, path)
    assert matched == total > 0
    predictor.model.roi_head.bbox_head.fc_reg.bias.data += 0.5
    with pytest.raises(UserError, match="only 0 of"):
        check_match(predictor, path)


def test_a_graph_that_depends_on_the_traced_size_is_not_kept(exported, tmp_path):
    predictor = Predictor(exported, device="cpu")
    predictor.model.backbone.layer2.register_forward_pre_hook(
        lambda _, inputs: inputs[0] * (3 if inputs[0].shape[2] > 24 else 1)
    )
    with pytest.raises(UserError, match="not kept"):
        write_onnx(predictor, tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_matches_need_the_same_class_box_and_score():
    first = Detections(np.array([[0, 0, 9, 9.0]] * 4), np.arange(4), np.full(4, 0.5))
    boxes = first.boxes + np.array([[0.05], [0.2], [0], [0]])
    second = Detections(boxes, np.array([0, 1, 9, 3]), np.array([0.5, 0.5, 0.5, 0.51]))
    assert count_matches(first, second) == 1
