"""Every shipped config is indexed and builds, and the paper's have the paper's settings."""

import functools

import pytest
import torch
from mim.commands.search import convert2df
from mmdet.registry import DATASETS, METRICS, MODELS
from mmengine import Config, ConfigDict
from modelindex import load

from mmillume.experiments import published
from mmillume.paths import CONFIGS

SHIPPED = {path.stem: path for path in CONFIGS.rglob("*.py") if "_base_" not in path.parts}
PAPER = sorted(name for name, path in SHIPPED.items() if path.parent.name == "paper")
OFFICE = sorted(name for name, path in SHIPPED.items() if path.parent.name == "office31")


@functools.cache
def config(name):
    return Config.fromfile(SHIPPED[name])


def test_base_names_are_unique_and_folders_are_words():
    paths = [path for path in CONFIGS.rglob("*.py") if "_base_" not in path.parts]
    assert len(paths) == len(SHIPPED)
    assert not SHIPPED.keys() & {path.stem for path in CONFIGS.glob("_base_/**/*.py")}
    assert all(path.parent.name.isidentifier() for path in paths)


def test_mim_search_lists_every_config_and_claims_no_weights_or_scores():
    listed = convert2df(load(str(CONFIGS.parent / "model-index.yml")))
    expected = {name: path.relative_to(CONFIGS.parent).as_posix() for name, path in SHIPPED.items()}
    assert listed["config"].to_dict() == expected, "update configs/metafile.yml"
    assert set(listed.columns) <= {"config", "model", "training_data"}


def test_every_config_builds():
    built = set()
    for name in SHIPPED:
        settings = config(name).to_dict()
        model = dict(settings["model"], classes=("a", "b"), pretrained_weights=None)
        if repr(model) not in built:
            built.add(repr(model))
            with torch.device("meta"):
                assert MODELS.build(ConfigDict(model)).classes == ("a", "b"), name
        paired = settings["train_dataloader"]["dataset"]
        test = settings["test_dataloader"]["dataset"]
        for dataset in (paired["source"], paired["target"], test):
            DATASETS.build(dict(dataset, lazy_init=True))
        METRICS.build(settings["test_evaluator"])


@pytest.mark.parametrize("name", PAPER + OFFICE)
def test_classes_agree_and_only_oracles_train_on_target_labels(name):
    cfg = config(name)
    paired, test = cfg.train_dataloader.dataset, cfg.test_dataloader.dataset
    assert cfg.model.classes == paired.source.classes == test.classes
    assert cfg.val_dataloader == cfg.test_dataloader
    assert cfg.val_evaluator == cfg.test_evaluator
    assert paired.target.type == "UnlabelledImages"
    assert paired.target.img_dir == test.img_dir
    assert (paired.source.img_dir == test.img_dir) == name.startswith("oracle")
    assert paired.source.get("ann_file", 0) != test.get("ann_file", 1)
    assert bool(cfg.model.neck.blocks) == name.startswith("illume")
    assert (cfg.model.instance_alignment is not None) == name.startswith("illume")


@pytest.mark.parametrize("name", PAPER)
def test_paper_settings(name):
    cfg = config(name)
    sgd, rcnn = cfg.optim_wrapper.optimizer, cfg.model.test_cfg.rcnn
    assert (sgd.type, sgd.lr, sgd.momentum) == ("SGD", 1e-3, 0.9)
    assert sgd.weight_decay == (5e-4 if "vgg16" in name else 1e-4)
    assert cfg.train_cfg.max_iters == 70000
    assert round(cfg.param_scheduler[1].share * 70000) == 50000
    assert (cfg.train_dataloader.batch_size, cfg.train_dataloader.sampler.ratio) == (2, (1, 1))
    assert cfg.model.domain_weight == (0.1 if "sim10k" in name else 1)
    assert (rcnn.score_thr, rcnn.nms.iou_threshold, rcnn.max_per_img) == (0, 0.3, 100)
    assert cfg.test_evaluator.protocol == "11-point"
    paired = cfg.train_dataloader.dataset
    for dataset in (paired.source, paired.target, cfg.test_dataloader.dataset):
        assert (dataset.pipeline[1].short_side, dataset.pipeline[1].long_side) == (600, None)
    assert ("teacher" in cfg) == name.startswith("illume-plus")


@pytest.mark.parametrize(
    ("method", "attention"),
    [
        ("illume-0safm", [False, False]),
        ("illume-1safm", [True, False]),
        ("illume", [True, True]),
        ("illume-3safm", [True, True, True]),
    ],
)
def test_ablations(method, attention):
    blocks = config(f"{method}_vgg16_cityscapes-to-foggy").model.neck.blocks
    assert [block.get("attention", True) for block in blocks] == attention
    assert [block.after for block in blocks] == ["conv3_2", "conv4_2", "conv5_3"][: len(blocks)]


@pytest.mark.parametrize("name", published.DETECTION)
def test_published_rows_fit_their_configs_and_average_to_their_mean(name):
    row = published.DETECTION[name]
    assert len(row.by_class) == len(config(name).model.classes)
    assert sum(row.by_class) / len(row.by_class) == pytest.approx(row.mean, abs=0.1)


def test_office31_has_both_methods_in_all_six_directions():
    methods = ("illume", "source-only")
    assert set(OFFICE) == {f"{m}_r50_{t}" for m in methods for t in published.OFFICE31_TASKS}
    for name in OFFICE:
        paired = config(name).train_dataloader.dataset
        source, target = name.rpartition("_")[2].split("-to-")
        assert paired.source.img_dir == f"data/office31/{source}"
        assert paired.target.img_dir == f"data/office31/{target}"
