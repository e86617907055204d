"""Each family's losses, against the stock detector's own."""

import pytest
import torch
from mmengine.dataset import pseudo_collate
from torch.testing import assert_close

from mmillume.models.base_detector import is_box_loss
from mmillume.models.batch import Batch
from mmillume.models.families import Frames
from mmillume.models.families.dense import prior_weights
from mmillume.models.stock_hooks import replaced, scalars
from mmillume.ops.boxes import EMPTY, IGNORED, UNSURE, Boxes
from mmillume.ops.devices import has_native_bf16
from mmillume.recipe.average import WeightAverage

OBJECTS = [[4.0, 6, 40, 44], [52, 20, 90, 58]]
EVERYWHERE = [-999.0, -999, 999, 999]
ONE_OF_EACH = ["cascade-mask", "retinanet", "fcos", "rtmdet", "detr", "dino"]


def gradients(model, xyxy, labels, weights=None, chosen=lambda name: "loss" in name):
    """The gradient of the chosen losses on one image, with the same random draws each time."""
    torch.manual_seed(0)
    scores = torch.tensor([weights or [1.0] * len(labels)])
    truth = Boxes(torch.tensor([xyxy]), torch.tensor([labels]), scores)
    batch = Batch(torch.randn(1, 3, 64, 96), torch.tensor([[64, 96]]), truth, torch.tensor(0.5))
    model.zero_grad()
    sum(value for name, value in model.batch_loss(batch).items() if chosen(name)).backward()
    return torch.cat([p.grad.flatten() for p in model.parameters() if p.grad is not None])


def test_losses_equal_the_stock_detectors(name, stock_model, adapted_model, make_items):
    stock, adapted = stock_model(name).train(), adapted_model(name).train()
    for module in stock.modules():
        module.training &= "BatchNorm" not in type(module).__name__
    items = make_items([(58, 90), (70, 66)] * 2)[:2]
    data = adapted.data_preprocessor(pseudo_collate(items), True)
    torch.manual_seed(1)
    found = adapted(**data, mode="loss")
    torch.manual_seed(1)
    with replaced(getattr(stock, "roi_head", stock), "mask_head", None):
        wanted = scalars(stock(**data, mode="loss"))
    assert len(wanted) > 1
    assert_close(found, wanted, rtol=1e-4, atol=1e-4)


@pytest.mark.skipif(not has_native_bf16(torch.device("cpu")), reason="needs a CPU with bf16")
@pytest.mark.parametrize("name", ["detr", "dino"])
def test_a_transformer_uses_bf16_only_where_it_holds_no_place(name, adapted_model):
    model, rounded = adapted_model(name).train(), set()
    for key, layer in model.detector.named_modules():
        if isinstance(layer, torch.nn.Linear):
            layer.register_forward_hook(
                lambda _, x, out, key=key: rounded.add(key) if out.dtype != torch.float32 else None
            )
    gradients(model, OBJECTS, [1, 2])
    assert not rounded
    with torch.autocast("cpu", torch.bfloat16):
        model.eval().detect(torch.randn(1, 3, 64, 96), torch.tensor([[64, 96]]))
    assert {key.split(".layers.")[0] for key in rounded} == {"encoder", "decoder"}
    assert all(".ffn." in key for key in rounded)


@pytest.mark.parametrize("mark", [UNSURE, IGNORED])
def test_nothing_in_a_doubted_box_is_taught_as_background(name, mark, adapted_model):
    model = adapted_model(name).train()
    assert gradients(model, [EVERYWHERE], [EMPTY]).any()
    assert not gradients(model, [EVERYWHERE], [mark]).any()


@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_an_object_in_an_unsure_box_is_still_taught(name, adapted_model):
    model = adapted_model(name).train()
    assert gradients(model, [OBJECTS[0], EVERYWHERE], [1, UNSURE], chosen=is_box_loss).any()


@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_each_object_has_its_own_weight(name, adapted_model):
    model = adapted_model(name).train()
    first, second, mixed = (
        gradients(model, OBJECTS, [1, 2], weights, is_box_loss)
        for weights in ([1.0, 1e-9], [1e-9, 1.0], [3.0, 0.5])
    )
    assert first.norm() > 1e-3 and second.norm() > 1e-3
    assert (mixed - 3 * first - 0.5 * second).norm() < 1e-3 * mixed.norm()
    assert (first - second).norm() > 0.1 * first.norm()


def test_a_dense_level_is_weighted_where_its_boxes_lie():
    xyxy = torch.tensor([[[0.0, 0, 16, 16], [8, 8, 24, 24], [24, 0, 40, 8]]])
    truth = Boxes(xyxy, torch.tensor([[0, 1, UNSURE]]), torch.tensor([[2.0, 3.0, 1.0]]))
    positive = torch.zeros(1, 1, 4, 6, dtype=torch.bool)
    positive[0, 0, 0, 0] = positive[0, 0, 2, 2] = True
    weights = prior_weights(positive, Frames(torch.tensor([[24, 48]]), 1, (32, 48)), truth)
    assert weights[0, 0].tolist() == [[2, 1, 1, 0, 0, 1], [1] * 6, [1, 1, 3, 1, 1, 1], [0] * 6]


@pytest.mark.parametrize("name", ["rtmdet", "deformable"])
def test_the_average_moves_a_shared_layer_once(name, adapted_model):
    model = adapted_model(name)
    assert len(list(model.named_parameters(remove_duplicate=False))) > len(list(model.parameters()))
    average, before = WeightAverage(model, span=0.1), [p.clone() for p in model.parameters()]
    with torch.no_grad():
        for weight in model.parameters():
            weight += weight.requires_grad
    average.update(step=99, max_steps=100)
    wanted = [old + 0.1 * p.requires_grad for old, p in zip(before, model.parameters())]
    with average.applied():
        assert_close(list(model.parameters()), wanted)


def test_batch_statistics_stay_frozen(adapted_model):
    model = adapted_model("rtmdet").train()
    before = [buffer.clone() for buffer in model.buffers()]
    gradients(model, OBJECTS, [1, 2])
    assert_close(list(model.buffers()), before, rtol=0, atol=0)


@pytest.mark.parametrize(
    "name, stages",
    [
        ("faster", ["layer1", "layer2"]),
        ("rtmdet", ["stage1", "stage2"]),
        ("mask-swin", ["stages.0.blocks.0", "stages.1.blocks.0"]),
        ("retinanet-timm", ["timm_model.layer1", "timm_model.layer2"]),
    ],
)
def test_attention_fits_any_backbone_and_starts_as_nothing(name, stages, adapted_model):
    plain, attending = (adapted_model(name, attention=on).eval() for on in (False, True))
    assert attending.neck.stages == stages
    images = torch.randn(2, 3, 64, 96)
    assert_close(attending.extract_feat(images), plain.extract_feat(images), rtol=1e-4, atol=1e-4)
    for block in attending.neck.blocks:
        torch.nn.init.normal_(block.attention.output.weight)
    assert not attending.extract_feat(images)[0].allclose(plain.extract_feat(images)[0], 1e-2)


def test_a_mask_head_in_our_own_detector_is_left_alone(tiny_model, make_items):
    layer = dict(type="RoIAlign", output_size=4)
    pooling = dict(
        type="SingleRoIExtractor", roi_layer=layer, out_channels=64, featmap_strides=[16]
    )
    masks = dict(type="FCNMaskHead", in_channels=64, conv_out_channels=8, num_classes=2)
    model = tiny_model(roi_head=dict(mask_roi_extractor=pooling, mask_head=masks))
    assert gradients(model.train(), OBJECTS, [0, 1]).any()
    assert not any(weight.requires_grad for weight in model.roi_head.mask_head.parameters())
    assert len(model.eval().test_step(pseudo_collate(make_items()))[0].pred_instances)
