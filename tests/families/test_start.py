"""Starting from weights: what is kept, what starts anew and what is refused."""

import pytest
import torch
from mmdet.registry import MODELS
from mmengine import Config
from torch.testing import assert_close

from mmillume.configure.stock import with_weights
from mmillume.engine.start import read_start, start_from
from mmillume.errors import UserError
from mmillume.models.class_rows import Rows
from mmillume.models.coco_detr import COCO_CLASSES, convert_detr

THEIRS = ("green", "blue", "grey", "red")


@pytest.fixture
def saved(tmp_path, stock_file, stock_model):
    """Write a stock checkpoint, after ``edit`` has had its state dict."""

    def write(name, classes=THEIRS, edit=lambda state: None):
        state, path = stock_model(name).state_dict(), tmp_path / "mine.pth"
        edit(state)
        meta = dict(cfg=Config.fromfile(stock_file(name)).pretty_text)
        torch.save(
            dict(state_dict=state, meta=meta | dict(dataset_meta=dict(classes=classes))), path
        )
        return path

    return write


def detections(model):
    images = torch.randn(1, 3, 64, 96, generator=torch.Generator().manual_seed(0))
    xyxy, labels, scores = model.eval().infer(images, torch.tensor([[64, 96]]))
    return [model.classes[label].lower() for label in labels[0]], xyxy, scores


def test_classes_in_another_order_give_the_same_detections(
    name, saved, adapted_settings, adapted_model
):
    settings = adapted_settings(name, classes=("Red", "green", "blue", "grey"))
    model = MODELS.build(settings)
    assert "4 of 4 classes keep their weights" in start_from(model, saved(name), settings)
    found, wanted = detections(model), detections(adapted_model(name))
    assert found[0] == wanted[0]
    assert_close(found[1:], wanted[1:], rtol=1e-3, atol=1e-3)


def test_a_new_class_starts_anew_beside_a_known_one(saved, adapted_settings):
    settings = adapted_settings("dino", classes=("pink", "blue"))
    model, path = MODELS.build(settings), saved("dino")
    fresh = {key: value.clone() for key, value in model.detector.state_dict().items()}
    line = start_from(model, path, settings)
    assert "1 of 2 classes keep their weights (blue); new: pink" in line
    for key in ("bbox_head.cls_branches.0.weight", "dn_query_generator.label_embedding.weight"):
        wanted = torch.stack([fresh[key][0], read_start(path).state[key][1]])
        assert model.detector.state_dict()[key].equal(wanted)


@pytest.mark.parametrize(
    "rows, wanted",
    [
        (Rows(2, 0, 1, 0), [2, 5]),  # two anchors
        (Rows(1, 0, 1, 1), [2, 3]),  # a background
        (Rows(1, 0, 4, 0), [8, 9, 10, 11]),  # a box for each class
        (Rows(1, 5, 1, 0), [0, 1, 2, 3, 4, 7]),  # YOLOv3
    ],
)
def test_the_last_of_three_classes_moves_alone(rows, wanted):
    moved = rows.move(torch.arange(rows.size(3)), torch.full((rows.size(1),), -1), {2: 0})
    assert moved.tolist() == wanted


def test_weights_without_names_keep_no_class(saved, adapted_settings):
    settings = adapted_settings("retinanet") | dict(detector_classes=None)
    line = start_from(MODELS.build(settings), saved("retinanet", classes=None), settings)
    assert "does not name its classes" in line


@pytest.mark.parametrize(
    "edit, cause",
    [
        (lambda state: state.pop("neck.fpn_convs.0.conv.bias"), "fpn_convs.0.conv.bias is missing"),
        (lambda state: state.update({"neck.more": torch.ones(1)}), "neck.more has no place"),
        (
            lambda state: state.update({"backbone.bn1.bias": torch.ones(1)}),
            r"is \(1,\), not \(8,\)",
        ),
    ],
)
def test_anything_else_that_does_not_fit_is_an_error(saved, adapted_settings, edit, cause):
    settings = adapted_settings("retinanet")
    with pytest.raises(UserError, match=cause):
        start_from(MODELS.build(settings), saved("retinanet", edit=edit), settings)


def test_other_anchors_or_another_normalisation_are_an_error(saved, adapted_settings):
    anchors, colours = adapted_settings("retinanet"), adapted_settings("retinanet")
    anchors["detector"]["bbox_head"]["anchor_generator"]["octave_base_scale"] = 2
    colours["data_preprocessor"]["bgr_to_rgb"] = False
    for settings, cause in ((anchors, "octave_base_scale=4"), (colours, "bgr_to_rgb=True")):
        with pytest.raises(UserError, match=cause):
            start_from(MODELS.build(settings), saved("retinanet"), settings)


def test_a_checkpoints_code_is_never_run(tmp_path):
    class Touch:
        def __reduce__(self):
            return open, (str(tmp_path / "touched"), "w")

    torch.save(dict(state_dict={}, message_hub=Touch()), tmp_path / "odd.pth")
    with pytest.raises(UserError, match="holds objects"):
        read_start(tmp_path / "odd.pth")
    assert not (tmp_path / "touched").exists()


def test_our_own_recipe_starts_from_a_stock_faster_rcnn(saved, stock_file, stock_model):
    stock = Config.fromfile(stock_file("faster")).model.to_dict()
    del stock["roi_head"]["bbox_head"]["num_classes"]
    neck = dict(type="SAFMNeck", fpn=stock["neck"], blocks=[dict(after="layer1", channels=8)])
    settings = stock | dict(type="UDADetector", classes=THEIRS, neck=neck)
    model = MODELS.build(Config(settings)._cfg_dict)
    start_from(model, saved("faster"), settings)
    images = torch.randn(1, 3, 64, 96)
    wanted = stock_model("faster").eval().extract_feat(images)
    assert_close(model.eval().extract_feat(images), wanted, rtol=1e-3, atol=1e-4)


def test_a_baselines_run_starts_the_method(run_config, tiny_config, on_cpu, tmp_path):
    baseline = {"model.neck.blocks": [], "model.instance_alignment": None, "teacher": None}
    runner, _ = on_cpu(run_config(tmp_path, baseline | {"train_cfg.max_iters": 1}), "train")
    scales = "model.rpn_head.anchor_generator.scales"
    settings, _ = with_weights(tiny_config(), {scales: [3, 5, 7]}, str(tmp_path), ("blue", "red"))
    assert (settings[scales], settings["teacher.start"]) == ([1, 2], 0.1)
    config = tiny_config({"model.classes": ("blue", "red")})
    start_from(model := MODELS.build(config.model), tmp_path, config.model)
    old, new = (each.roi_head.bbox_head.fc_cls.weight for each in (runner.model, model))
    assert new.equal(old[[1, 0, 2]])


def test_the_hubs_detr_has_a_row_for_each_of_cocos_ids():
    layer = "model.decoder.layers.0.encoder_attn"
    weights = {f"{layer}.{part}_proj.bias": torch.tensor([n]) for n, part in enumerate("qkv")}
    weights |= {f"class_labels_classifier.{kind}": torch.arange(92) for kind in ("weight", "bias")}
    converted = convert_detr(weights)
    assert converted["decoder.layers.0.cross_attn.attn.in_proj_bias"].tolist() == [0, 1, 2]
    ids = dict(
        zip([*COCO_CLASSES, "none"], converted["bbox_head.fc_cls.bias"].tolist(), strict=True)
    )
    assert [ids[name] for name in ("person", "stop sign", "toilet", "toothbrush", "none")] == [
        1,
        13,
        70,
        90,
        91,
    ]
