import copy

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from mmillume.errors import UserError
from mmillume.models.safm import SAFM
from mmillume.ops.boxes import valid_pixels


def trained_block(channels, **options):
    block = SAFM(channels, hidden=(16, 8), **options)
    torch.nn.init.normal_(block.attention.output.weight, std=2 * channels**-0.5)
    torch.nn.init.normal_(block.attention.query.weight, std=2 * channels**-0.5)
    return block


def plain_attention(attention, pixels, window=2):
    """The formula for one unpadded image (H, W, C), with the whole matrix."""
    normalised = pixels / (pixels.square().mean(dim=-1, keepdim=True) + 1e-6).sqrt()
    pooled = F.max_pool2d(attention.key_value(normalised).permute(2, 0, 1), window, ceil_mode=True)
    depth = pixels.shape[-1] // 8
    key, value = pooled.flatten(1)[:depth], pooled.flatten(1)[depth:]
    matrix = (attention.query(normalised) @ key / depth**0.5).softmax(dim=-1)
    return attention.output(matrix @ value.T)


@pytest.fixture
def only_fused_attention():
    torch.backends.cuda.enable_math_sdp(False)  # the switch holds for the CPU too
    yield
    torch.backends.cuda.enable_math_sdp(True)


def plain_block(block, features, window):
    pixels = features.permute(1, 2, 0)
    first, _, second, _, last = block.discriminator.layers
    hidden = second(first(pixels).relu()).relu()
    gated = plain_attention(block.attention, pixels, window) * last(hidden).sigmoid().detach()
    return features * (1 + gated.tanh()).permute(2, 0, 1)


def everywhere(features):
    return torch.ones_like(features[:, 0], dtype=torch.bool)


@pytest.mark.parametrize(
    ("channels", "max_keys", "window"), [(32, 99, 2), (32, 12, 4), (512, 99, 2)]
)
def test_equals_its_formula_in_float64(channels, max_keys, window, only_fused_attention):
    block = trained_block(channels, max_keys=max_keys)
    features = torch.randn(1, channels, 9, 14, requires_grad=True)
    actual = block(features, everywhere(features), torch.tensor(0.1))[0][0]
    expected = plain_block(copy.deepcopy(block).double(), features[0].double(), window).float()
    assert (expected - features[0]).abs().mean() > 0.1
    assert_close(actual, expected, rtol=1e-4, atol=1e-4)
    upstream = torch.randn_like(actual)
    gradients = (torch.autograd.grad(out, features, upstream) for out in (actual, expected))
    assert_close(*gradients, rtol=1e-3, atol=1e-3)


def test_the_neck_starts_as_an_identity(tiny_model):
    model, images = tiny_model().eval(), torch.randn(2, 3, 64, 96)
    images = images.contiguous(memory_format=torch.channels_last)
    assert torch.equal(model.extract_feat(images)[0], model.backbone(images)[0])


def test_later_stages_see_the_blocks_output(tiny_model):
    model, images = tiny_model().eval(), torch.randn(1, 3, 64, 96)
    blocks = model.neck.blocks
    blocks[0], blocks[1] = trained_block(16), trained_block(32)
    net = model.backbone
    features = net.maxpool(net.relu(net.norm1(net.conv1(images))))
    for stage, block in zip((net.layer1, net.layer2), blocks):
        features = plain_block(block, stage(features)[0], window=2)[None]
    assert_close(model.extract_feat(images)[0], net.layer3(features), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("max_keys", [6, 999])
def test_padding_changes_no_output_and_no_domain_loss(max_keys):
    block, features = trained_block(32, max_keys=max_keys), torch.randn(2, 32, 12, 16)
    valid = valid_pixels(torch.tensor([(7, 16), (12, 5)]), (12, 16))
    results = []
    for filling in (torch.zeros_like(features), 1e3 * torch.randn_like(features)):
        output, logits = block(torch.where(valid[:, None], features, filling), valid)
        results.append(
            (
                output.permute(0, 2, 3, 1)[valid],
                block.discriminator.loss(logits, valid, torch.arange(len(valid)) > 0),
            )
        )
    assert_close(*results, rtol=0, atol=0)
    alone = features[:1, :, :7]
    assert_close(results[0][0][: 7 * 16], block(alone, everywhere(alone))[0][0].flatten(1).T)


def test_a_600_by_1200_image_is_under_the_default_cap():
    assert SAFM(32).attention.max_keys >= (600 // 8) * (1200 // 8)


def test_an_unknown_stage_is_an_error(tiny_model):
    with pytest.raises(UserError, match=r"layer9.*layer1, layer2"):
        tiny_model(neck=dict(blocks=[dict(after="layer9", channels=16)]))


@pytest.mark.gpu
@pytest.mark.parametrize("channels", [64, 128, 256, 512])
def test_fused_attention_in_bf16_is_near_float64(channels, only_fused_attention):
    attention = trained_block(channels).attention.cuda()
    pixels = torch.randn(2, 19, 26, channels, device="cuda").bfloat16().requires_grad_()
    sizes = [(19, 26), (11, 15)]
    with torch.autocast("cuda", torch.bfloat16):
        output = attention(pixels, valid_pixels(torch.tensor(sizes).cuda(), (19, 26)))
    precise = copy.deepcopy(attention).double()
    for index, (height, width) in enumerate(sizes):
        actual = output[index, :height, :width].double()
        expected = plain_attention(precise, pixels[index, :height, :width].double())
        assert (actual - expected).norm() < 0.03 * expected.norm()
        upstream = torch.randn_like(expected)
        found, wanted = (
            torch.autograd.grad(result, pixels, upstream, retain_graph=True)[0].double()
            for result in (actual, expected)
        )
        assert (found - wanted).norm() < 0.2 * wanted.norm()  # rounding moves some of the maxima
