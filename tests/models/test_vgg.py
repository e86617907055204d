import pytest
import torch
import torch.nn.functional as F

from mmillume.models.vgg import ConvReLU
from mmillume.ops.graphs import graph_kernels


@pytest.mark.gpu
@pytest.mark.parametrize("layout", [torch.channels_last, torch.contiguous_format])
@pytest.mark.parametrize("channels", [3, 64])
def test_fused_layer_equals_convolution_and_relu(channels, layout):
    layer = ConvReLU(channels, 64).to("cuda", memory_format=layout)
    torch.nn.init.normal_(layer.bias, std=0.3)
    x = torch.randn(2, channels, 19, 38, device="cuda").contiguous(memory_format=layout)
    operands = (x.requires_grad_(), layer.weight, layer.bias)
    with torch.autocast("cuda", torch.bfloat16), graph_kernels():
        fused = layer(x)
    assert "FusedConvReLU" in fused.grad_fn.name()
    plain = F.conv2d(*(operand.double() for operand in operands), padding=1)
    upstream = torch.randn_like(fused)
    actual = [fused, *torch.autograd.grad(fused, operands, upstream)]
    # Rounding decides the sign of the smallest outputs, so the gradient takes the fused signs.
    through_relu = upstream.double() * (fused > 0)
    expected = [plain.relu(), *torch.autograd.grad(plain, operands, through_relu)]
    for found, wanted in zip(actual, expected):
        assert (found - wanted).norm() < 0.02 * wanted.norm()
