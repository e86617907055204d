"""The batched heads against MMDetection's own Faster R-CNN."""

import copy
from types import SimpleNamespace

import pytest
import torch
from mmdet.models.task_modules import RandomSampler
from mmdet.registry import MODELS
from mmengine.dataset import pseudo_collate
from mmengine.structures import InstanceData
from torch.testing import assert_close

from mmillume.datasets.paired import pack_batch
from mmillume.ops import matching

UNADAPTED = dict(neck=dict(blocks=[]), instance_alignment=None)
STOCK = dict(rpn_head=dict(type="RPNHead"), roi_head=dict(type="StandardRoIHead"))
FPN = dict(type="FPN", in_channels=[16, 32, 64], out_channels=64, num_outs=4)
LAYOUTS = {
    "single-level": {},
    "c4": {
        "model.roi_head.shared_head": dict(type="ResLayer", depth=18, stage=1),
        "model.roi_head.bbox_head": dict(
            _delete_=True, type="BBoxHead", with_avg_pool=True, roi_feat_size=2, in_channels=128
        ),
    },
    "fpn": {
        "model.backbone.out_indices": (0, 1, 2),
        "model.neck.fpn": FPN,
        "model.rpn_head.anchor_generator": dict(scales=[3], strides=[4, 8, 16, 32]),
        "model.roi_head.bbox_roi_extractor": dict(featmap_strides=[4, 8, 16], finest_scale=10),
    },
    "other settings": {
        "model.rpn_head.loss_bbox": dict(_delete_=True, type="L1Loss", loss_weight=2.0),
        "model.roi_head.bbox_head.reg_class_agnostic": True,
        "model.roi_head.bbox_roi_extractor.roi_layer.sampling_ratio": 2,
        "model.train_cfg.rpn.allowed_border": 0,
        "model.train_cfg.rpn_proposal.min_bbox_size": 12,
        "model.train_cfg.rcnn.assigner": dict(neg_iou_thr=0.2, match_low_quality=True),
        "model.train_cfg.rcnn.sampler": dict(num=64, add_gt_as_proposals=False),
        "model.test_cfg.rcnn": dict(score_thr=0.3, max_per_img=100),
    },
}
SIZES = [(96, 128), (70, 100), (96, 110)]


def enliven(model):
    """Give the predictions some spread: from their usual start, all are nearly alike."""
    for name, layer in model.named_modules():
        if name.endswith(("rpn_conv", "rpn_cls", "rpn_reg", "fc_cls", "fc_reg")):
            torch.nn.init.normal_(layer.weight, std=0.3 * layer.weight[0].numel() ** -0.5)
    return model


@pytest.fixture(params=LAYOUTS)
def layout(request):
    return LAYOUTS[request.param]


@pytest.fixture(params=["batched", "stock"])
def ours_and_faster_rcnn(request, layout, tiny_config):
    config = tiny_config({"model": UNADAPTED})
    config.merge_from_dict(copy.deepcopy(layout))
    if request.param == "stock":
        config.merge_from_dict({"model": STOCK})
    ours = enliven(MODELS.build(config.model))
    assert (ours.head_problem() is None) == (request.param == "batched")

    config.merge_from_dict({"model": STOCK, "model.roi_head.bbox_head.num_classes": 2})
    parts = ("data_preprocessor", "backbone", "rpn_head", "roi_head", "train_cfg", "test_cfg")
    settings = {part: config.model[part] for part in parts}
    theirs = MODELS.build(dict(type="FasterRCNN", neck=config.model.neck.get("fpn"), **settings))
    weights = {key.replace("neck.fpn.", "neck."): value for key, value in ours.state_dict().items()}
    del weights["class_names"]
    theirs.load_state_dict(weights)
    return ours, theirs


@pytest.fixture
def first_candidates_are_drawn(monkeypatch):
    def falling(shape, device):
        return torch.linspace(0.9, 0.1, shape[1]).expand(shape)

    monkeypatch.setattr(matching, "torch", SimpleNamespace(**vars(torch) | {"rand": falling}))
    monkeypatch.setattr(RandomSampler, "random_choice", lambda _, pool, count: pool[:count])


@pytest.mark.usefixtures("first_candidates_are_drawn")
def test_losses_and_gradients_equal_faster_rcnn(ours_and_faster_rcnn, make_items):
    items = make_items(SIZES, objects=7)
    crowded, _, bare = (item["data_samples"] for item in items)
    crowded.ignored_instances = InstanceData(bboxes=torch.tensor([[0.0, 0, 70, 50]]))
    bare.gt_instances = bare.gt_instances[:0]
    data = ours_and_faster_rcnn[0].data_preprocessor(pseudo_collate(items), training=True)
    for sample in data["data_samples"]:  # no anchor on padding counts here, however little there is
        sample.set_metainfo(dict(domain="source", pad_shape=sample.img_shape))

    losses, gradients = [], []
    for model in ours_and_faster_rcnn:
        total, logged = model.parse_losses(model.train()(**copy.deepcopy(data), mode="loss"))
        total.backward()
        losses.append(dict(logged))
        named = model.named_parameters()
        gradients.append({key.replace("neck.fpn.", "neck."): value.grad for key, value in named})
    assert all(value > 0 for name, value in losses[1].items() if "loss" in name)
    assert_close(*losses, rtol=1e-4, atol=1e-6)
    assert_close(*gradients, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("sizes", [SIZES, [(96, 128), (50, 70)]], ids=["one canvas", "two"])
def test_batch_detections_equal_faster_rcnn_on_each_image(ours_and_faster_rcnn, make_items, sizes):
    @torch.no_grad()
    def detect(model, which):
        items = make_items(sizes)[which]
        for item in items:
            item["data_samples"].set_metainfo(dict(scale_factor=(2.0, 0.5)))
        return [sample.pred_instances for sample in model.eval().test_step(pseudo_collate(items))]

    ours, theirs = ours_and_faster_rcnn
    alone = [detect(theirs, slice(index, index + 1))[0] for index in range(len(sizes))]
    for actual, expected in zip(detect(ours, slice(None)), alone, strict=True):
        assert len(expected) > 3
        assert_close(actual.to_dict(), expected.to_dict(), rtol=1e-4, atol=1e-3)


def test_weights_move_between_batched_and_stock_heads(tiny_model):
    batched, stock = enliven(tiny_model()), tiny_model(**STOCK)
    stock.load_state_dict(batched.state_dict())
    assert torch.equal(stock.rpn_head.rpn_cls.weight, batched.rpn_head.rpn_cls.weight)
    batched.load_state_dict(enliven(stock).state_dict())
    assert_close(batched.state_dict(), stock.state_dict(), rtol=0, atol=0)


@pytest.mark.usefixtures("first_candidates_are_drawn")
def test_an_adapting_step_is_the_same_on_stock_heads(tiny_model, make_step, make_items):
    logs, data = [], pack_batch(make_items())
    for heads in ({}, STOCK):
        teacher = dict(start=0, threshold=0.02, unsure=None)
        step = make_step(enliven(tiny_model(**heads)), average={}, teacher=teacher)
        names, values = step(data, 5)
        logs.append(dict(zip(names, values.tolist())))
    assert {"loss_instance", "pseudo_loss_cls"} <= logs[0].keys()
    assert logs[0] == pytest.approx(logs[1], rel=1e-3)


def cascade(model):
    head = model.roi_head.to_dict()
    stage = dict(head["bbox_head"], reg_class_agnostic=True)
    head.update(type="CascadeRoIHead", num_stages=2, stage_loss_weights=[1, 0.5])
    return {
        "roi_head": dict(head, bbox_head=[stage, dict(stage)]),
        "train_cfg.rcnn": [model.train_cfg.rcnn.to_dict()] * 2,
    }


FALLBACKS = {
    "CascadeRoIHead": cascade,
    "loss_bbox": lambda _: {
        "roi_head.bbox_head.reg_decoded_bbox": True,
        "roi_head.bbox_head.loss_bbox": dict(_delete_=True, type="GIoULoss"),
    },
    "sampler": lambda _: {"train_cfg.rpn.sampler.neg_pos_ub": 3},
    "assigner": lambda _: {"train_cfg.rcnn.assigner.neg_iou_thr": (0.1, 0.5)},
    "nms": lambda _: {"test_cfg.rcnn.nms.class_agnostic": True},
    "rpn_proposal": lambda _: {"train_cfg.rpn_proposal.nms.class_agnostic": True},
}


@pytest.mark.parametrize("reason", FALLBACKS)
def test_other_heads_fall_back_and_train(reason, tiny_config, make_step, make_items):
    config = tiny_config()
    config.merge_from_dict({f"model.{k}": v for k, v in FALLBACKS[reason](config.model).items()})
    model = MODELS.build(config.model)
    before = copy.deepcopy(model.state_dict())
    step = make_step(model, max_steps=2, average={}, teacher=dict(start=0.5, threshold=0.02))
    assert reason in step.describe().partition("Not in use")[2]
    for index in range(2):
        names, values = step(pack_batch(make_items()), index)
        assert values.isfinite().all()
    assert "loss_instance" in names
    for key, value in model.state_dict().items():
        if key.startswith(("rpn_head", "roi_head")):
            assert not torch.equal(value, before[key]), key
    assert len(model.eval().test_step(pseudo_collate(make_items()))[0].pred_instances) > 0


def test_stock_heads_train_in_bf16(tiny_model, make_step, make_items, monkeypatch):
    monkeypatch.setattr("mmillume.models.speed.has_native_bf16", lambda device: True)
    step = make_step(tiny_model(speed=dict(bf16=True), **STOCK))
    assert step(pack_batch(make_items([(64, 64)] * 2)), 0)[1].isfinite().all()
