import copy

import cv2
import numpy as np
import pytest
import torch
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from mmengine import Config
from sklearn.isotonic import isotonic_regression
from torch.testing import assert_close

from mmillume.configure.known_classes import coco_names
from mmillume.datasets.paired import pack_batch
from mmillume.engine.checkpoints import read_checkpoint, write_checkpoint
from mmillume.engine.start import start_from
from mmillume.errors import UserError
from mmillume.inference.export import export
from mmillume.inference.onnx_model import OnnxPredictor
from mmillume.inference.onnx_writer import count_matches
from mmillume.inference.predictor import Predictor
from mmillume.models import partner
from mmillume.models.calibration import Calibration, _rising
from mmillume.models.coco_detr import COCO_CLASSES, DETR_CONFIG
from mmillume.models.partner import Partner
from mmillume.ops.boxes import EMPTY, Boxes

IMAGES, SIZES = torch.zeros(1, 3, 100, 100), torch.tensor([[100, 100]])
RED_CARS = dict(classes=[("red", "car")], side=96)


def boxes(lefts, labels, scores=None):
    xyxy = torch.tensor([[left, 0.0, left + 20, 20] for left in lefts])
    scores = torch.tensor(scores or [1.0] * len(lefts))
    return Boxes(xyxy[None], torch.tensor([labels]), scores[None])


def listed(found):
    rows = zip(found.xyxy[0, :, 0].tolist(), found.labels[0].tolist(), found.scores[0].tolist())
    return [(round(x), label, round(score, 2)) for x, label, score in rows if label != EMPTY]


@pytest.fixture(autouse=True)
def small_detr(monkeypatch, tmp_path):
    config = Config.fromfile(DETR_CONFIG).model
    config.backbone.update(depth=18, base_channels=8, zero_init_residual=False)
    config.update(num_queries=12, neck=dict(config.neck, in_channels=[64]))
    config.encoder.num_layers = config.decoder.num_layers = 1
    monkeypatch.setattr(partner, "build_detr", lambda: MODELS.build(copy.deepcopy(config)))
    monkeypatch.setattr(Partner, "load_own_weights", lambda self: None)
    monkeypatch.setenv("MMILLUME_CACHE_DIR", str(tmp_path / "cache"))


@pytest.fixture
def sees_a_car_a_bus_and_a_dog(monkeypatch):
    queries = torch.zeros(1, 12, len(COCO_CLASSES) + 4)
    for index, (name, score) in enumerate([("car", 0.9), ("bus", 0.8), ("dog", 0.7)]):
        queries[0, index, COCO_CLASSES.index(name)] = score
        queries[0, index, -4:] = boxes([30 * index], [0]).xyxy
    calls = []
    monkeypatch.setattr(Partner, "queries", lambda *arguments: calls.append(1) or queries)
    return calls


def test_names_match_in_any_spelling():
    classes = ["Pedestrians", "BUSES", "traffic_light", "aeroplane", "platelet", "carpet"]
    assert list(coco_names(classes).values()) == ["person", "bus", "traffic light", "airplane"]


def test_an_unknown_name_is_refused():
    with pytest.raises(UserError, match="'lorry'"):
        Partner(("a",), [("a", "lorry")])


def test_its_queries_are_those_of_mmdetections_detr():
    own, image = Partner(("red",), **RED_CARS), torch.randn(1, 3, 96, 160)
    sample = DetDataSample(metainfo=dict(img_shape=(96, 160), batch_input_shape=(96, 160)))
    logits, wanted = (output[-1] for output in own.detr._forward(image, [sample]))
    found = own.queries(image)
    assert_close(found[..., :-4], logits.softmax(dim=2)[..., :-1], rtol=1e-4, atol=1e-5)
    centres = (found[..., -4:-2] + found[..., -2:]) / 2
    assert_close(centres, wanted[..., :2] * torch.tensor([160, 96]), rtol=1e-4, atol=1e-3)


def test_a_class_also_covers_what_is_found_on_its_objects(sees_a_car_a_bus_and_a_dog):
    own = Partner(("large", "auto"), [("auto", "car"), ("large", "truck")])
    assert [row[:2] for row in listed(own(IMAGES, SIZES))] == [(0, 1)]
    for _ in range(2):
        own.learn(IMAGES, SIZES, boxes([0, 30], [1, 0]))
    assert [row[:2] for row in listed(own(IMAGES, SIZES))] == [(0, 1), (30, 0)]


def test_a_score_becomes_the_share_that_was_right():
    calibration, found = Calibration(2, trust=0), boxes([0, 30, 60], [0, 0, 1], [0.9] * 3)
    assert calibration(found).scores.max() < 0.02
    for _ in range(200):
        calibration.learn(found, boxes([0, 60], [0, 1]))
    assert calibration(found).scores[0].tolist() == pytest.approx([0.5, 0.5, 1], abs=0.02)


def test_chances_rise_as_in_scikit_learns_isotonic_regression():
    values, weights = torch.rand(3, 40), 100 * torch.rand(3, 40) ** 4 + 1e-3
    for found, row, weight in zip(_rising(values, weights), values, weights):
        assert found.tolist() == pytest.approx(isotonic_regression(row, sample_weight=weight), 1e-4)


def test_an_object_that_both_find_is_likelier_and_lies_between():
    found = boxes([0, 30], [0, 1], [1.0, 0.4])
    hints = boxes([4, 30, 60], [0, 0, 0], [0.5, 0.3**3, 0.6**3])
    joined = Partner(("red", "blue"), **RED_CARS).join(found, hints, 3)
    assert listed(joined) == [(2, 0, round(0.75 ** (1 / 3), 2)), (60, 0, 0.6), (30, 1, 0.4)]


@pytest.mark.parametrize("right", [True, False])
def test_it_teaches_and_detects_only_if_it_is_right_on_the_source(
    right, sees_a_car_a_bus_and_a_dog, tiny_model, make_step, make_items, monkeypatch
):
    monkeypatch.setattr(partner, "SOURCE_IMAGES", 8)
    data = pack_batch(make_items([(100, 100)] * 4))
    data["truth"] = Boxes(*(x.repeat_interleave(2, 0) for x in boxes([0 if right else 80], [0])))
    model = tiny_model(partner=RED_CARS)
    step = make_step(model, lr=0, average={}, teacher=dict(start=0.4, learn_boxes="partner"))
    for number in range(5):
        logged = dict(zip(*step(data, number)))
    assert logged["pseudo_labels/red"] == ("pseudo_loss_bbox" in logged) == right
    assert (model.eval().infer(torch.zeros(1, 3, 128, 128), SIZES).scores.max() > 0.8) == right
    assert len(sees_a_car_a_bus_and_a_dog) == (5 if right else 2)  # once an image


def test_a_resume_is_exact(run_config, on_cpu, tmp_path, monkeypatch):
    monkeypatch.setattr(partner, "SOURCE_IMAGES", 6)
    settings = {"model.partner": RED_CARS}
    on_cpu(run_config(tmp_path / "a", settings), "train")
    resume = {"resume": str(tmp_path / "a/iter_2.pth")}
    on_cpu(run_config(tmp_path / "b", settings | resume), "train")
    first, second = (read_checkpoint(tmp_path / name)["state_dict"] for name in "ab")
    assert first["partner.seen"][0] == 6
    assert_close(first, second, rtol=0, atol=0)


def test_either_side_of_a_start_may_have_one(run_config, trained_checkpoint, tmp_path):
    config = run_config(tmp_path, {"model.partner": RED_CARS})
    start_from(model := MODELS.build(config.model), trained_checkpoint, config.model)
    write_checkpoint(tmp_path / "both.pth", {"meta": {}, "state_dict": model.state_dict()})
    config.model.partner = None
    start_from(alone := MODELS.build(config.model), tmp_path / "both.pth", config.model)
    assert_close(alone.backbone.state_dict(), model.backbone.state_dict())


def test_an_export_keeps_it_unless_told_not_to(run_config, trained_checkpoint, tmp_path):
    config = run_config(tmp_path, {"model.partner": RED_CARS})
    start_from(model := MODELS.build(config.model), trained_checkpoint, config.model)
    head, calibration = model.partner.detr.bbox_head, model.partner.calibration
    head.fc_cls.bias[COCO_CLASSES.index("car")] = 5
    head.fc_reg.weight *= 10
    calibration.counts.fill_(1), calibration.chances.copy_(calibration.logits.sigmoid())
    state = {"meta": {"cfg": config.pretty_text}, "state_dict": model.state_dict()}
    write_checkpoint(tmp_path / "run.pth", state)
    list(export(tmp_path / "run.pth", tmp_path / "both.pth", thresholds=[0.5, 0.5]))
    list(export(tmp_path / "both.pth", tmp_path / "alone.pth", onnx=False, partner=False))

    both, alone = (Predictor(tmp_path / name, device="cpu") for name in ("both.pth", "alone.pth"))
    portable, before = OnnxPredictor(tmp_path / "both.onnx"), Predictor(trained_checkpoint)
    for size in [(47, 33), (70, 201)]:
        image = cv2.resize(np.random.default_rng(0).integers(0, 256, (9, 9, 3), np.uint8), size)
        wanted = both.run(image)
        assert count_matches(wanted, portable.run(image)) == len(wanted.scores)
        assert count_matches(wanted, alone.run(image)) < len(wanted.scores)
        assert_close(alone.run(image), before.run(image))
    assert alone.model.partner is None
