import argparse

import pytest
import torch
from mmdet.apis import DetInferencer, inference_detector, init_detector
from torch.testing import assert_close

from mmillume.engine.checkpoints import load_model, read_checkpoint, write_checkpoint
from mmillume.errors import UserError

FC_CLS = "roi_head.bbox_head.fc_cls.weight"


@pytest.fixture
def checkpoint(trained_checkpoint):
    return torch.load(trained_checkpoint, weights_only=True)


@pytest.fixture(params=["test", "resume", "init_detector", "DetInferencer", "load_model"])
def open_with(request, run_config, on_cpu, tmp_path):
    """Save a checkpoint, and return the model that one of the ways to open it gives."""

    def load(checkpoint, classes=("red", "blue")):
        path = str(tmp_path / "model.pth")
        torch.save(checkpoint, path)
        config = run_config(tmp_path / "run", {"teacher": None, "load_from": path})
        config.model.classes = config.train_dataloader.dataset.source.classes = classes
        config.val_dataloader.dataset.classes = config.test_dataloader.dataset.classes = classes
        if request.param == "test":
            return on_cpu(config, "test")[0].model
        if request.param == "resume":
            config.merge_from_dict(
                {"resume": True, "train_cfg.max_iters": checkpoint["meta"]["iter"]}
            )
            return on_cpu(config, "train")[0].model
        if request.param == "init_detector":
            return init_detector(config, path, device="cpu")
        if request.param == "DetInferencer":
            return DetInferencer(config, path, device="cpu").model
        return load_model(path, config)[0]

    return load


def test_a_checkpoint_is_plain_and_describes_itself(checkpoint):
    meta = checkpoint["meta"]
    assert (meta["format_version"], meta["iter"]) == (1, 200)
    assert meta["dataset_meta"]["classes"] == ("red", "blue")


def test_every_loader_gives_the_scored_weights(open_with, checkpoint):
    assert not checkpoint["state_dict"][FC_CLS].equal(checkpoint["recipe"]["student"][FC_CLS])
    assert_close(open_with(checkpoint).state_dict(), checkpoint["state_dict"], rtol=0, atol=0)


def test_a_missing_key_is_an_error(open_with, checkpoint):
    del checkpoint["state_dict"]["neck.blocks.1.attention.query.bias"]
    with pytest.raises(UserError, match=r"attention\.query\.bias is missing"):
        open_with(checkpoint)


def test_a_misshapen_key_is_an_error(open_with, checkpoint):
    checkpoint["state_dict"][FC_CLS] = torch.zeros(81, 32)
    with pytest.raises(UserError, match=r"fc_cls\.weight has the shape \(81, 32\)"):
        open_with(checkpoint)


def test_another_order_of_classes_is_an_error(open_with, checkpoint):
    with pytest.raises(UserError, match=r"checkpoint's classes are \['red', 'blue'\]"):
        open_with(checkpoint, classes=("blue", "red"))


def test_a_baselines_config_refuses_an_adapted_checkpoint(trained_checkpoint, tiny_config):
    with pytest.raises(UserError, match="has no place in the model"):
        load_model(trained_checkpoint, tiny_config({"model.neck.blocks": []}))


def test_mmdets_two_inference_tools_agree(trained_checkpoint, tiny_data):
    image = str(tiny_data / "val/1.png")
    inferencer = DetInferencer(weights=str(trained_checkpoint), device="cpu", show_progress=False)
    [found] = inferencer(image, return_datasamples=True)["predictions"]
    model = init_detector(load_model(trained_checkpoint)[1], str(trained_checkpoint), device="cpu")
    assert len(found.pred_instances) > 0
    expected = inference_detector(model, image).pred_instances
    assert_close(found.pred_instances.to_dict(), expected.to_dict())


@pytest.mark.parametrize("fault", ["absent", "empty", "cut short", "text", "objects", "a tensor"])
def test_an_unreadable_file_is_named(fault, trained_checkpoint, tmp_path):
    path, whole = tmp_path / "odd.pth", trained_checkpoint.read_bytes()
    if fault in (contents := {"empty": b"", "cut short": whole[:-5000], "text": b"epoch 1"}):
        path.write_bytes(contents[fault])
    elif fault != "absent":
        objects = {"state_dict": {}, "meta": {"options": argparse.Namespace()}}
        torch.save(objects if fault == "objects" else torch.zeros(2), path)
    with pytest.raises(UserError, match=r"odd\.pth"):
        read_checkpoint(path)


def test_a_later_format_is_refused(tmp_path):
    torch.save({"state_dict": {}, "meta": {"format_version": 2}}, tmp_path / "new.pth")
    with pytest.raises(UserError, match="Upgrade"):
        read_checkpoint(tmp_path / "new.pth")


def test_non_finite_weights_are_never_written(checkpoint, tmp_path):
    checkpoint["state_dict"][FC_CLS][0, 0] = torch.inf
    with pytest.raises(UserError, match=r"fc_cls\.weight is not finite"):
        write_checkpoint(tmp_path / "iter_1.pth", checkpoint)
    assert not list(tmp_path.iterdir())
