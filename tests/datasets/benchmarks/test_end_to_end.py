"""From a miniature download to a table, with the shipped configs and shrunken models."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from mmdet.registry import DATASETS
from mmengine import Config
from mmengine.evaluator import Evaluator
from mmengine.structures import InstanceData

from mmillume.engine.checkpoints import read_checkpoint
from mmillume.evaluation.runs import final_scores
from mmillume.paths import find_config

FOLDERS = {"foggy": "cityscapes", "voc": "VOCdevkit"}
LOAD = [
    dict(type="LoadImageFromFile", color_type="unchanged"),
    dict(type="PrepareImage", short_side=32, long_side=None),
    dict(type="PackDetInputs"),
]


@pytest.fixture
def prepared(download, tool):
    """Return a function that downloads and converts a config's two datasets, and loads it."""

    def prepare(name, *layout):
        for dataset in name.rpartition("_")[2].split("-to-"):
            download(FOLDERS.get(dataset, dataset), *layout * (dataset == "bdd100k"))
            tool("prepare", dataset)
        return Config.fromfile(find_config(name))

    return prepare


def shrink(config, work_dir):
    """Keep the network's layout, and make it and its images small."""
    config.merge_from_dict(
        {
            "work_dir": work_dir,
            "train_cfg.max_iters": 2,
            "default_hooks.checkpoint.interval": 2,
            "model.pretrained_weights": None,
            "model.speed": dict(bf16=False),
            "val_dataloader.num_workers": 0,
            "train_dataloader.batch_size": 2,
        }
    )
    paired, model = config.train_dataloader.dataset, config.model
    if model.type == "UDAClassifier":
        model.update(channels=256, backbone=dict(model.backbone, base_channels=8))
        for block in model.neck.blocks:
            block.channels //= 8
        return config

    for dataset in (paired.source, paired.target, config.val_dataloader.dataset):
        dataset.pipeline = LOAD
    model.rpn_head.feat_channels = 8
    model.rpn_head.anchor_generator.scales = [1]
    model.train_cfg.rcnn.sampler.num = model.train_cfg.rpn_proposal.max_per_img = 4
    model.test_cfg.rpn.max_per_img = 4
    if model.instance_alignment:
        model.instance_alignment.update(proposals=2, hidden=(8,))
    if model.backbone.type == "VGG16":
        model.backbone.frozen_stages = 4
        model.roi_head.bbox_head.fc_out_channels = 8
    else:  # layer4, the box head, has a fixed width
        model.backbone.depth = model.roi_head.shared_head.depth = 50
        model.backbone.frozen_stages = 3
    return config


@pytest.mark.parametrize(
    ("name", "scored"),
    [
        ("illume_vgg16_cityscapes-to-foggy", ["person", "car", "train", "bicycle"]),
        ("illume_vgg16_cityscapes-to-bdd100k", ["person", "car", "motorcycle", "bicycle"]),
        ("illume_vgg16_sim10k-to-cityscapes", ["car"]),
        ("illume_vgg16_kitti-to-cityscapes", ["car"]),
        ("illume_r101_voc-to-clipart", ["cat", "person"]),
        ("illume_r101_voc-to-watercolor", ["person"]),
        ("illume-3safm_vgg16_cityscapes-to-foggy", ["person", "car", "train", "bicycle"]),
        ("illume-plus_vgg16_sim10k-to-cityscapes", ["car"]),
        ("oracle_vgg16_sim10k-to-cityscapes", ["car"]),
    ],
)
def test_converts_trains_and_scores(name, scored, prepared, on_cpu, tool):
    config = shrink(prepared(name), "work_dirs/run")
    target_labels = Path(config.train_dataloader.dataset.target.list_file).with_suffix(".json")
    if name.startswith("illume") and "clipart" not in name:  # Clipart is scored on these
        target_labels.unlink()
    on_cpu(config, "train")
    names = [key for key in final_scores("work_dirs/run") if key.startswith("AP50")]
    assert names == ["AP50", *(f"AP50/{c}" for c in scored)]
    log = next(Path("work_dirs/run").glob("*/vis_data/scalars.json"))
    step = json.loads(log.read_text().splitlines()[-2])
    assert step["loss_cls"] > 0
    assert ("loss_instance" in step) == name.startswith("illume")
    table = tool("table")
    assert f"| {name} | 2 | 1 |" in table
    assert "11-point" in table
    shutil.rmtree("work_dirs")  # the checkpoints are large


CAR, GROUP, NOWHERE = (10, 10, 50, 30), (0, 50, 96, 64), (0, 0, 2, 2)


# Detections, best first, in the test set's first image; the AP50 of each class, worked by hand.
# With half of the objects found at precision 1, six of the eleven points are 1.
@pytest.mark.parametrize(
    ("name", "options", "found", "expected"),
    [
        (  # the car's group counts as an object, and is missed
            "illume_vgg16_cityscapes-to-foggy",
            {},
            [("car", CAR), ("person", NOWHERE), ("person", (25, 5, 30, 40))],
            dict(person=50, car=600 / 11, train=0, bicycle=0),
        ),
        (  # the switches that the docs give
            "illume_vgg16_cityscapes-to-foggy",
            {"test_dataloader.dataset.ignore_crowd": True, "test_evaluator.protocol": "area"},
            [("car", GROUP), ("car", CAR), ("bicycle", (60, 20, 61, 30))],
            dict(person=0, car=100, train=0, bicycle=100),
        ),
        (  # hit, repeat, hit
            "illume_vgg16_sim10k-to-cityscapes",
            {},
            [("car", CAR), ("car", CAR), ("car", GROUP)],
            dict(car=(600 + 500 * 2 / 3) / 11),
        ),
        (  # IoU of exactly 0.5 is a miss
            "illume_vgg16_kitti-to-cityscapes",
            {},
            [("car", (10, 10, 30, 30)), ("car", GROUP)],
            dict(car=300 / 11),
        ),
        (  # the first detection is on an ignore region
            "illume_vgg16_cityscapes-to-bdd100k",
            {},
            [("car", (70, 0, 80, 10)), ("car", (10, 20, 40, 50)), ("bicycle", (0, 0, 10, 10))],
            dict(person=0, car=100, motorcycle=0, bicycle=100),
        ),
        (  # both halves count, and so does the difficult cat
            "illume_r101_voc-to-clipart",
            {},
            [("person", (40, 20, 96, 64))],
            dict(cat=0, person=600 / 11),
        ),
        (  # the test half alone
            "oracle_r101_voc-to-clipart",
            {},
            [("person", (0, 0, 30, 40)), ("cat", (50, 0, 90, 30))],
            dict(cat=100, person=100),
        ),
        (
            "illume_r101_voc-to-watercolor",
            {},
            [("person", NOWHERE), ("person", (0, 0, 30, 60)), ("person", (50, 0, 90, 60))],
            dict(person=200 / 3),
        ),
    ],
)
def test_scores_of_known_detections(name, options, found, expected, prepared):
    config = prepared(name, "det_20/det_{}.json")
    config.merge_from_dict(options)
    dataset = DATASETS.build(config.test_dataloader.dataset)
    evaluator = Evaluator(config.test_evaluator)
    evaluator.dataset_meta = dataset.metainfo
    for index in range(len(dataset)):
        sample = dataset[index]["data_samples"]
        here = found if index == 0 else []
        sample.pred_instances = InstanceData(
            bboxes=torch.tensor([box for _, box in here]).float().view(-1, 4),
            labels=torch.tensor([config.model.classes.index(label) for label, _ in here]).long(),
            scores=torch.linspace(0.9, 0.1, len(here)),
        )
        evaluator.process([sample])
    scores = {f"AP50/{label}": score for label, score in expected.items()}
    mean = sum(expected.values()) / len(expected)
    metrics = evaluator.evaluate(len(dataset))
    assert {k: v for k, v in metrics.items() if k.startswith("AP50")} == pytest.approx(
        {"AP50": mean, **scores}
    )


def test_office31_trains_the_same_whatever_the_target_folders_are_called(download, on_cpu, tool):
    root = download("office31")
    name = "illume_r50_amazon-to-webcam"
    for folder in (root / "amazon/images", root / "webcam"):
        for label in Config.fromfile(find_config(name)).classes:
            if not (folder / label).exists():
                shutil.copytree(folder / "bike", folder / label)
    (root / "flat").mkdir()
    for index, image in enumerate(sorted(root.glob("webcam/*/*.jpg"), key=str)):
        shutil.copy(image, root / f"flat/{index:02}.jpg")

    weights = []
    for target in ("webcam", "flat"):
        config = shrink(Config.fromfile(find_config(name)), f"work_dirs/{target}")
        config.train_dataloader.dataset.target.img_dir = f"data/office31/{target}"
        on_cpu(config, "train")
        weights.append(read_checkpoint(f"work_dirs/{target}/iter_2.pth")["state_dict"])
    torch.testing.assert_close(*weights, rtol=0, atol=0)
    # All 31 images are alike, so exactly one of them is in the predicted class.
    assert final_scores("work_dirs/webcam") == pytest.approx({"top1": 100 / 31})
    assert "| illume_r50 | 2 | 1 | 3.2 | – |" in tool("table", "work_dirs/webcam")
