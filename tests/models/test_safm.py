import copy

import pytest
import torch
import torch.nn.functional as F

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
