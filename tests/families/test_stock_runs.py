"""From a user's config and checkpoint to an adapted model, and back to plain MMDetection."""

from functools import cache
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from mmdet.apis import inference_detector, init_detector
from mmengine import Config
from mmengine.logging import HistoryBuffer
from torch.testing import assert_close

from mmillume.analysis.features import Sampling
from mmillume.analysis.ranking import rank
from mmillume.analysis.report import write_report
from mmillume.configure.new_config import new_config
from mmillume.configure.options import Options
from mmillume.engine.checkpoints import read_checkpoint
from mmillume.errors import UserError
from mmillume.inference.export import export
from mmillume.inference.predictor import Predictor

ONE_OF_EACH = ["cascade-mask", "rtmdet", "dino"]
QUICK = {
    "train_dataloader.batch_size": 2,
    "teacher.start": 0.5,
    "teacher.threshold": 0.01,
    "model.speed.bf16": False,
    "default_hooks.checkpoint.interval": 3,
}


@pytest.fixture(scope="module")
def write_config(tmp_path_factory, tiny_data):
    def write(**options):
        out = tmp_path_factory.mktemp("config") / "night.py"
        source = dict(source=tiny_data / "source.json", source_images=tiny_data / "source")
        lines = new_config(out, Options(**source, target=tiny_data / "target", steps=4, **options))
        config = Config.fromfile(out)
        config.work_dir = str(out.parent / "run")
        return config, lines

    return write


@pytest.fixture(scope="module")
def adapt(tmp_path_factory, write_config, stock_file, stock_model, on_cpu):
    """Adapt a stock checkpoint as MMEngine writes it; return that and the run's config."""

    @cache
    def run(name, attention=False):
        weights, stock = (
            tmp_path_factory.mktemp("weights") / "mine.pth",
            Config.fromfile(stock_file(name)),
        )
        meta = dict(
            dataset_meta=dict(stock.test_dataloader.dataset.metainfo), cfg=stock.pretty_text
        )
        logs = dict(log_scalars={"train/loss": HistoryBuffer([1.0], [1])})
        torch.save(
            dict(meta=meta, state_dict=stock_model(name).state_dict(), message_hub=logs), weights
        )
        config, lines = write_config(model=stock_file(name), weights=weights, attention=attention)
        assert any("2 of 2 classes keep their weights" in line for line in lines)
        assert config.teacher.start == 0.1
        config.merge_from_dict(QUICK)
        on_cpu(config, "train")
        return config

    return run


def test_plain_mmdetection_gives_the_same_detections(
    name, adapt, stock_file, stock_model, tiny_data, tmp_path
):
    run, out = adapt(name).work_dir, tmp_path / "plain.pth"
    assert "blue 1, red 3" in " ".join(export(run, out, stock=True))
    saved, before = torch.load(out, weights_only=True)["state_dict"], stock_model(name).state_dict()
    assert {k: v.shape for k, v in saved.items()} == {k: v.shape for k, v in before.items()}
    changed = [key for key in saved if not saved[key].equal(before[key])]
    assert any(key.startswith("backbone") for key in changed)
    assert not any("mask_head" in key for key in changed)

    plain, ours = (
        init_detector(str(stock_file(name)), str(out), device="cpu"),
        Predictor(run, device="cpu"),
    )
    image = cv2.imread(str(tiny_data / "val" / "2.png"))
    wanted, found = inference_detector(plain, image).pred_instances.numpy(), ours(image)
    assert len(found.scores) > 1
    assert [plain.dataset_meta["classes"][i] for i in wanted.labels] == [
        ours.classes[i] for i in found.labels
    ]
    np.testing.assert_allclose(found.scores, wanted.scores, rtol=1e-3)
    np.testing.assert_allclose(found.boxes, wanted.bboxes, atol=0.02)


@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_a_resume_is_exact(name, adapt, on_cpu, tmp_path):
    whole = adapt(name)
    config = Config(
        whole.to_dict() | dict(work_dir=str(tmp_path), resume=f"{whole.work_dir}/iter_3.pth")
    )
    on_cpu(config, "train")
    first, second = (read_checkpoint(run)["state_dict"] for run in (whole.work_dir, tmp_path))
    assert_close(first, second, rtol=0, atol=0)


@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_a_run_is_ranked_reported_and_exported(name, adapt, tiny_data, tmp_path):
    run = Path(adapt(name).work_dir)
    assert len(rank([run], max_images=2, device="cpu")) == 2
    sampling = Sampling(images=6, per_class=6, threshold=0.0)
    assert not write_report([run], tmp_path / "report.html", sampling, examples=1, device="cpu")
    list(export(run, tmp_path / "model.pth"))
    image = cv2.imread(str(tiny_data / "val" / "1.png"))
    assert_close(*(Predictor(path, device="cpu")(image) for path in (run, tmp_path / "model.pth")))


def test_attention_trains_but_has_no_stock_form(adapt, tmp_path):
    run = adapt("mask-swin", attention=True).work_dir
    assert read_checkpoint(run)["state_dict"]["neck.blocks.0.attention.output.weight"].any()
    with pytest.raises(UserError, match="trained with SAFM's attention"):
        list(export(run, tmp_path / "plain.pth", stock=True))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "model, cause",
    [
        ("mask2former_r50_8xb2-lsj-50e_coco", "Mask2Former cannot be adapted"),
        ("rpn_r50_fpn_1x_coco", "RPN cannot be adapted"),
        ("rtmdet-ins_tiny_8xb32-300e_coco.py", "needs masks"),
        ("rtmdet_tiny_8xb32-300e", "Did you mean 'rtmdet_tiny_8xb32-300e_coco'"),
    ],
)
def test_what_cannot_be_adapted_is_refused_in_one_line(write_config, model, cause):
    with pytest.raises(UserError, match=cause) as raised:
        write_config(model=model)
    assert "\n" not in str(raised.value)
