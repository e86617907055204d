"""A checkpoint is data: opening it runs and imports nothing that it names."""

import math
import sys
from pathlib import Path

import mmdet
import pytest
import torch
from mmdet.registry import DATASETS
from mmengine import Config
from mmengine.dataset import Compose

from mmillume.compat.config_data import parse_config
from mmillume.engine.checkpoints import load_model, read_checkpoint, stored_config
from mmillume.errors import UserError
from mmillume.paths import CONFIGS

STORED = Path(__file__).parents[1] / "stored/format1/iter_295.pth"
STOCK = Path(mmdet.__file__).parent / ".mim/configs"
OWN_MODULE = """
from mmdet.models import ResNet
from mmdet.registry import MODELS

@MODELS.register_module(force=True)
class OwnNet(ResNet):
    pass
"""


@pytest.fixture
def planted(tmp_path, monkeypatch):
    """Save the stored checkpoint with changed settings, beside a module that must stay unread."""
    (tmp_path / "planted.py").write_text(OWN_MODULE)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)

    def save(changes=None, text=""):
        checkpoint = read_checkpoint(STORED)
        config = Config(parse_config(checkpoint["meta"]["cfg"], STORED))
        config.merge_from_dict(changes or {})
        lines = [f"{key} = {value!r}\n" for key, value in config.to_dict().items()]
        checkpoint["meta"]["cfg"] = "".join(lines) + text
        torch.save(checkpoint, "model.pth")
        return "model.pth"

    yield save
    assert sys.modules.pop("planted", None) is None


@pytest.mark.parametrize(
    "text", ["import planted", "x = __import__('planted')", "x = dict(y=f'{print()}')", "x = ("]
)
def test_code_is_not_run(planted, text):
    with pytest.raises(UserError, match=r"model\.pth is not plain data.*--config"):
        load_model(planted(text=text))


@pytest.mark.parametrize(
    "changes",
    [
        {"model.backbone.type": "planted.OwnNet"},
        {"model.backbone.type": "planted"},
        {"model.backbone.conv_type": "planted.OwnNet"},
        {"model.backbone.plugins": [("type", "planted.OwnNet")]},
        {"model.test_cfg.rcnn.nms.type": "__import__('planted')"},
        {"model.type": "KnowledgeDistillationSingleStageDetector", "model.teacher_config": "x.py"},
    ],
    ids=str,
)
def test_a_model_s_own_parts_need_its_config(planted, changes):
    with pytest.raises(UserError, match=r"say-so.*--config"):
        load_model(planted(changes))


def test_imports_scopes_and_weight_files_are_passed_over(planted):
    changes = {
        "custom_imports.imports": ["planted"],
        "default_scope": "planted",
        "_base_": "planted.py",
        "model.backbone._scope_": "planted",
        "model.backbone.init_cfg": dict(type="Pretrained", checkpoint="planted.pth"),
        "custom_hooks": [dict(type="planted.Hook")],
    }
    model, config = load_model(planted(changes))
    assert model.classes == ("red", "blue") and model.meta["iter"] == 295
    assert config.custom_imports.imports == ["mmillume.plugin"]
    assert "planted" not in repr(config.model)


def test_parts_outside_the_model_are_refused_when_built(planted):
    steps = [dict(type="planted.Step"), dict(type="RandomResize", resize_type="planted", scale=8)]
    dataset = dict(type="CocoDataset", ann_file="labels.pkl", pipeline=steps)
    _, config = load_model(planted({"test_dataloader": dict(_delete_=True, dataset=dataset)}))
    with pytest.raises(UserError, match="'CocoDataset'"):
        DATASETS.build(config.test_dataloader.dataset)
    for step in config.test_dataloader.dataset.pipeline:
        with pytest.raises(UserError, match="'planted"):
            Compose([step])


def test_with_its_config_such_a_model_opens(planted):
    path = planted({"model.backbone.type": "OwnNet", "custom_imports.imports": ["planted"]})
    Path("own.py").write_text(read_checkpoint(path)["meta"]["cfg"])
    model, _ = load_model(path, Config.fromfile("own.py"))
    assert type(model.backbone) is sys.modules.pop("planted").OwnNet


@pytest.mark.parametrize(
    "path",
    [
        CONFIGS / "recipes/illume-plus_r18.py",
        STOCK / "rtmdet/rtmdet_tiny_8xb32-300e_coco.py",
        STOCK / "dino/dino-5scale_swin-l_8xb2-12e_coco.py",
        STOCK / "cascade_rcnn/cascade-mask-rcnn_r50_fpn_1x_coco.py",
    ],
    ids=lambda path: path.stem,
)
def test_a_written_config_reads_as_mmengine_reads_it(path):
    config = Config.fromfile(path, format_python_code=False)
    config.odd = {"a b": [-1.5, math.inf, (None, "{{x}}")], 1: dict(deep={"c.d": True})}
    assert parse_config(config.pretty_text, path) == config.to_dict()
    stored = stored_config({"meta": {"cfg": config.pretty_text}})
    assert stored.model.backbone.type == config.model.backbone.type
