import copy

import pytest
import torch
from mmengine.dataset import pseudo_collate
from torch.testing import assert_close

from mmillume.datasets.paired import pack_batch
from mmillume.errors import UserError
from mmillume.models import alignment
from mmillume.models.batch import Batch

SIZES = [(64, 96), (50, 70), (64, 64), (40, 96)]
DOMAIN_LOSSES = ["loss_pixel1", "loss_pixel2", "loss_instance"]


def losses_of(model, items):
    torch.manual_seed(0)
    return model(**model.data_preprocessor(pseudo_collate(items), training=True), mode="loss")


@pytest.mark.parametrize("name", DOMAIN_LOSSES)
def test_reversal_flips_the_backbones_gradient_only(name, tiny_model, make_items, monkeypatch):
    model = tiny_model(reversal=dict(strength=0.5, ramp=None))
    judges = [block.discriminator for block in model.neck.blocks] + [model.instance_discriminator]
    weights = [model.backbone.conv1.weight, judges[DOMAIN_LOSSES.index(name)].layers[0].weight]
    flipped = torch.autograd.grad(losses_of(model, make_items())[name], weights)
    monkeypatch.setattr(alignment, "reverse_gradient", lambda features, strength: features)
    plain = torch.autograd.grad(losses_of(model, make_items())[name], weights)
    assert all(gradient.any() for gradient in plain)
    assert_close(flipped, (-0.5 * plain[0], plain[1]), rtol=1e-5, atol=1e-9)


def test_lambda_scales_the_domain_losses_only(tiny_model, make_items):
    one, three = (losses_of(tiny_model(domain_weight=w), make_items()) for w in (1, 3))
    assert {"acc_pixel1", "acc_pixel2", "acc_instance", *DOMAIN_LOSSES} <= one.keys()
    assert_close(three, {k: 3 * v if k in DOMAIN_LOSSES else v for k, v in one.items()})


def test_target_labels_change_no_loss(tiny_model, make_items):
    model, labelled, unlabelled = tiny_model(), make_items(), make_items()
    for item in unlabelled[2:]:
        del item["data_samples"].gt_instances
    assert_close(losses_of(model, labelled), losses_of(model, unlabelled), rtol=0, atol=0)


def test_source_labels_change_no_domain_loss(tiny_model, make_items):
    model, relabelled = tiny_model(), make_items()
    for item, other in zip(relabelled, make_items(objects=9, seed=1)):
        item["data_samples"] = other["data_samples"]
    first, second = losses_of(model, make_items()), losses_of(model, relabelled)
    assert first["loss_cls"] != second["loss_cls"]
    assert_close(*([losses[name] for name in DOMAIN_LOSSES] for losses in (first, second)))


def test_packed_batches_give_the_losses_of_mmdets_interface(tiny_model, make_items):
    model, items = tiny_model(), make_items(SIZES)
    interleaved = [items[index] for index in (2, 0, 3, 1)]
    data = pack_batch(interleaved)
    images = model.normalise(data["pixels"], data["sizes"])
    torch.manual_seed(0)
    packed = model.batch_loss(Batch(images, data["sizes"], data["truth"], torch.tensor(1.0)))
    assert_close(packed, losses_of(model, interleaved))


def test_both_domains_share_one_backbone_pass(tiny_model, make_items):
    model, seen = tiny_model(), []
    model.backbone.register_forward_pre_hook(lambda _, inputs: seen.append(len(inputs[0])))
    losses_of(model, make_items())
    assert seen == [4]


def test_attention_weights_change_in_training(tiny_model, make_step, make_items):
    model = tiny_model()
    before, step = copy.deepcopy(model.neck.state_dict()), make_step(model, lr=0.1)
    for index in range(3):
        step(pack_batch(make_items()), index)
    assert [k for k, value in model.neck.state_dict().items() if value.equal(before[k])] == []


def test_images_without_objects_train_as_background(tiny_model, make_step, make_items):
    step, data = make_step(tiny_model()), pack_batch(make_items(objects=0))
    first, _, last = (dict(zip(*step(data, index))) for index in range(3))
    assert last["loss_bbox"] == last["loss_rpn_bbox"] == 0
    assert 0 < last["loss_cls"] < first["loss_cls"]


def test_batch_1_and_batch_8_give_the_same_ap(trained_checkpoint, run_config, on_cpu, tmp_path):
    scores = []
    for size in (1, 8):
        settings = {"load_from": str(trained_checkpoint), "test_dataloader.batch_size": size}
        scores.append(on_cpu(run_config(tmp_path, settings), "test")[1]["AP50"])
    assert scores[0] > 20
    assert scores[1] == pytest.approx(scores[0], abs=0.2)


def test_the_cpu_kernels_are_used_and_change_no_detection(tiny_model, make_items):
    found, operators = [], []
    for on in (True, False):
        model = tiny_model(speed=dict(cpu_kernels=on)).eval()
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
            samples = model.test_step(pseudo_collate(make_items(SIZES)))
        found.append([dict(sample.pred_instances.items()) for sample in samples])
        operators.append({event.name for event in profile.events()})
    assert all(len(image["scores"]) for image in found[0])
    assert_close(*found, atol=1e-3, rtol=1e-4)
    assert ("mkldnn::_linear_pointwise" in operators[0]) == torch.backends.mkldnn.is_available()


def test_no_detection_is_an_empty_result(tiny_model, make_items):
    model = tiny_model(test_cfg=dict(rcnn=dict(score_thr=1.0))).eval()
    for sample in model.test_step(pseudo_collate(make_items())):
        assert sample.pred_instances.bboxes.shape == (0, 4)


@pytest.mark.parametrize(
    "settings",
    [dict(classes=None), dict(classes="car"), dict(roi_head=dict(bbox_head=dict(num_classes=80)))],
)
def test_classes_must_be_names_that_fit_the_head(tiny_model, settings):
    with pytest.raises(UserError, match=r"model\.classes"):
        tiny_model(**settings)


def test_masked_images_take_no_part_in_alignment(tiny_model, make_items):
    model, data = tiny_model().train(), pack_batch(make_items())
    images = model.normalise(data["pixels"], data["sizes"])

    def domain_losses(images, masked):
        batch = Batch(images, data["sizes"], data["truth"], torch.tensor(0.5), None, masked)
        losses = model.batch_loss(batch)
        return torch.stack([losses[f"loss_{name}"] for name in ("pixel1", "pixel2", "instance")])

    last, both = torch.arange(4) > 2, torch.arange(4) > 1
    blanked = images * ~last[:, None, None, None]
    assert torch.equal(domain_losses(images, last), domain_losses(blanked, last))
    assert not torch.equal(domain_losses(images, None), domain_losses(blanked, None))
    assert domain_losses(images, both).tolist() == [0, 0, 0]
