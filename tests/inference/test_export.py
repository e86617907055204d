import sys

import cv2
import numpy as np
import pytest
import torch
from mmdet.apis import DetInferencer
from mmdet.registry import MODELS

from mmillume import cli
from mmillume.engine.checkpoints import write_checkpoint
from mmillume.inference.export import export
from mmillume.inference.predictor import Predictor


@pytest.fixture
def save(tmp_path):
    def write(config):
        model = MODELS.build(config.model)
        for name, weight in model.named_parameters():
            if "attention" in name:
                torch.nn.init.normal_(weight, std=0.2)
        contents = {"meta": {"cfg": config.pretty_text}, "state_dict": model.state_dict()}
        write_checkpoint(tmp_path / "trained.pth", contents)
        return tmp_path / "trained.pth"

    return write


def test_the_file_holds_no_training_part_and_no_path(exported, trained_checkpoint, tiny_data):
    before, after = (torch.load(path, weights_only=True) for path in (trained_checkpoint, exported))
    assert after.keys() == {"meta", "state_dict"}
    dropped = before["state_dict"].keys() - after["state_dict"].keys()
    assert dropped and all(key.startswith("instance_discriminator.") for key in dropped)
    assert "train" not in after["meta"]["cfg"]
    assert str(tiny_data).encode() in trained_checkpoint.read_bytes()
    for path in (exported, exported.with_suffix(".onnx")):
        for folder in (tiny_data, trained_checkpoint.parent, cli.TOOLS.parent, sys.prefix):
            assert str(folder).encode() not in path.read_bytes()


def test_det_inferencer_opens_the_file_alone(exported, trained_checkpoint, tiny_data, tmp_path):
    path = str(tiny_data / "val/1.png")
    inferencer = DetInferencer(weights=str(exported), device="cpu", show_progress=False)
    (found,) = inferencer(path, out_dir=str(tmp_path))["predictions"]
    wanted = Predictor(trained_checkpoint, device="cpu")(cv2.imread(path))
    assert found["labels"] == wanted.labels.tolist() != []
    np.testing.assert_allclose(found["bboxes"], wanted.boxes, atol=1e-4)
    assert inferencer.model.dataset_meta["classes"] == ("red", "blue")
    assert (tmp_path / "vis/1.png").exists()


def test_blocks_without_attention_and_stock_heads_export(tiny_config, save, tmp_path):
    classes = ('it\'s "x"', "猫\\n")
    config = tiny_config({"model.classes": classes, "model.pretrained_weights": "/gone/w.pth"})
    config.model.neck.blocks[0].attention = False
    config.model.rpn_head.type, config.model.roi_head.type = "RPNHead", "StandardRoIHead"
    config.train_dataloader.dataset.target.pipeline[1].short_side = 64
    checkpoint = save(tiny_config(config.to_dict() | {"model.classes": ("a", "b")}))
    weights = torch.load(checkpoint, weights_only=True)["state_dict"]
    del weights["class_names"]
    torch.save(weights, checkpoint)  # bare weights, so the config is given beside them
    list(export(checkpoint, tmp_path / "model.pth", config))

    deployed = Predictor(tmp_path / "model.pth", device="cpu")
    assert (deployed.classes, deployed.model.neck.stages) == (classes, ["layer2"])
    assert b"/gone" not in (tmp_path / "model.pth").read_bytes()
    image = np.random.default_rng(0).integers(0, 256, (70, 90, 3), np.uint8)
    for found, wanted in zip(deployed(image), Predictor(checkpoint, config, "cpu")(image)):
        np.testing.assert_allclose(found, wanted, atol=1e-3)


def test_a_model_with_no_onnx_form_still_gets_its_file(tiny_config, save, tmp_path):
    checkpoint = save(tiny_config({"model.test_cfg.rcnn.nms.class_agnostic": True}))
    (tmp_path / "model.onnx").write_text("an earlier model")
    *_, last = export(checkpoint, tmp_path / "model.pth", force=True)
    assert last.startswith("No ONNX model was written") and "nms" in last
    assert Predictor(tmp_path / "model.pth").classes == ("red", "blue")
    assert not (tmp_path / "model.onnx").exists()


def test_the_tool_replaces_nothing_unasked(tiny_config, save, tmp_path, monkeypatch):
    checkpoint, out = save(tiny_config()), tmp_path / "model.pth"

    def run(out, *options):
        arguments = ["mmillume", "export", str(checkpoint), "--out", str(out), "--no-onnx"]
        monkeypatch.setattr(sys, "argv", [*arguments, *options])
        cli.main()

    out.write_text("mine")
    with pytest.raises(SystemExit, match="--force"):
        run(out)
    assert out.read_text() == "mine"
    with pytest.raises(SystemExit, match="is an input"):
        run(checkpoint, "--force")
    with pytest.raises(SystemExit, match=r"must name a \.pth"):
        run(tmp_path / "model.onnx")
    run(out, "--force")
    assert Predictor(out).classes == ("red", "blue")
