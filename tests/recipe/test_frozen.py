import pytest
import torch
from torch.testing import assert_close

from mmillume.datasets.paired import pack_batch
from mmillume.models.batch import Batch
from mmillume.ops.boxes import Boxes
from mmillume.recipe.augment import warp
from mmillume.recipe.frozen import FrozenFeatures


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("MMILLUME_CACHE_DIR", str(tmp_path))


def count_passes(model):
    passes = []
    model.backbone.dino.vit.patch_embed.proj.register_forward_hook(lambda *_: passes.append(1))
    return passes


def test_kept_features_equal_fresh_ones_and_follow_the_weights(fused_model):
    model, images, sizes = fused_model(), torch.randn(2, 3, 64, 96), torch.tensor([[64, 96]] * 2)
    wanted, passes = model.backbone.frozen(images), count_passes(model)
    for _ in range(2):  # as in two runs
        assert_close(FrozenFeatures(model)(images, sizes), wanted, rtol=1e-4, atol=1e-4)
    assert len(passes) == 2
    model.backbone.dino.vit.norm.bias.data += 1
    assert_close(FrozenFeatures(model)(images, sizes), wanted + 1, rtol=1e-4, atol=1e-4)


def test_an_images_features_do_not_depend_on_its_batch(fused_model):
    model, images = fused_model(), torch.randn(2, 3, 64, 96)
    found = FrozenFeatures(model)(images, torch.tensor([[64, 96], [32, 64]]))
    assert_close(found[1:, :, :2, :4], model.backbone.frozen(images[1:, :, :32, :64]))
    assert not found[1, :, 2:].any()


def test_features_move_with_the_pixels():
    ramp = torch.stack(torch.meshgrid(torch.arange(64.0), torch.arange(96.0), indexing="ij"))[None]
    truth = Boxes(torch.zeros(1, 1, 4), torch.zeros(1, 1).long(), torch.ones(1, 1))
    batch = Batch(ramp, torch.tensor([[64, 96]]), truth, torch.zeros(()))
    batch = batch._replace(frozen=torch.nn.functional.avg_pool2d(ramp, 16))
    moved = warp(batch, torch.tensor([True]), torch.tensor([[1.5]]), torch.tensor([[0.5, 0.5]]))
    assert_close(moved.frozen, torch.nn.functional.avg_pool2d(moved.images, 16))


def test_a_step_runs_dino_once_an_image_and_never_changes_it(fused_model, make_step, make_items):
    model, data = fused_model(), pack_batch(make_items())
    before = {name: value.clone() for name, value in model.backbone.state_dict().items()}
    step = make_step(model, average={}, teacher=dict(start=0, threshold=0.1), augment=dict(flip=1))
    passes, own = count_passes(model), step.recipe.average.model
    for number in range(2):
        step(data, number)
    assert len(passes) == 4
    for weights in (model.backbone.state_dict(), own.backbone.state_dict()):
        changed = {name.split(".")[0] for name in before if not weights[name].equal(before[name])}
        assert "inject" in changed and "dino" not in changed
