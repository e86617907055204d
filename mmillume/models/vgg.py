"""VGG-16 as a backbone with named stages, and its fc6 and fc7 as a box head."""

from typing import Any

import torch
import torch.nn.functional as F
from mmdet.models.roi_heads import Shared2FCBBoxHead
from mmdet.registry import MODELS
from torch import Tensor, nn

from mmillume.ops.graphs import GRAPH_KERNELS
from mmillume.ops.self_check import agree, self_check


class _FusedConvReLU(torch.autograd.Function):
    """A 3×3 convolution, its bias and its ReLU as one cuDNN kernel."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        y = torch.cudnn_convolution_relu(x, weight, bias, (1, 1), (1, 1), (1, 1), 1)
        ctx.save_for_backward(x, weight, y)
        return y

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        x, weight, y = ctx.saved_tensors
        gradient = torch.ops.aten.threshold_backward(gradient, y, 0)
        geometry = ((1, 1), (1, 1), (1, 1), False, (0, 0), 1)
        return torch.ops.aten.convolution_backward(
            gradient, x, weight, weight.shape[:1], *geometry, ctx.needs_input_grad
        )


@self_check("VGG's fused convolution")
def fusion_problem(device: torch.device) -> bool:
    """Why the fused kernel cannot be used on ``device``, or None if it can. ROCm lacks it."""
    generator = torch.Generator().manual_seed(0)
    x, weight, bias, upstream = (
        torch.randn(shape, generator=generator).to(device, torch.bfloat16)
        for shape in [(2, 19, 38, 64), (64, 3, 3, 64), (64,), (2, 64, 19, 38)]
    )
    operands = [x.permute(0, 3, 1, 2), weight.permute(0, 3, 1, 2) / 24, bias]
    exact = [operand.requires_grad_().float() for operand in operands]
    fused, plain = _FusedConvReLU.apply(*operands), F.conv2d(exact[0], exact[1], exact[2], 1, 1)
    # Rounding decides the sign of the smallest outputs, so the gradient takes the fused signs.
    actual = fused.detach(), *torch.autograd.grad(fused, operands, upstream)
    through_relu = upstream.float() * (fused > 0)
    expected = plain.detach().relu(), *torch.autograd.grad(plain, exact, through_relu)
    return all(agree([found], [wanted]) for found, wanted in zip(actual, expected))


class ConvReLU(nn.Conv2d):
    """A 3×3 convolution and its ReLU."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, 3, padding=1)

    def reset_parameters(self) -> None:
        nn.init.kaiming_normal_(self.weight, mode="fan_out")
        nn.init.zeros_(self.get_parameter("bias"))

    def forward(self, x: Tensor) -> Tensor:
        wanted = x.is_cuda and GRAPH_KERNELS.get() and torch.is_autocast_enabled()
        if wanted and not fusion_problem(x.device):
            operands = (x, self.weight, self.get_parameter("bias"))
            return _FusedConvReLU.apply(*(operand.bfloat16() for operand in operands))
        return super().forward(x).relu_()


@MODELS.register_module()
class VGG16(nn.Sequential):
    """``conv1_1`` to ``conv5_3``, each with its ReLU: one level of 512 channels at stride 16.

    The first ``frozen_stages`` of the five groups do not train.
    """

    def __init__(self, frozen_stages: int = 2) -> None:
        super().__init__()
        self.imagenet_names: dict[str, tuple[str, ...]] = {}
        inputs, position = 3, 0  # the position in torchvision's and timm's `features`
        for stage, (width, depth) in enumerate([(64, 2), (128, 2), (256, 3), (512, 3), (512, 3)]):
            if stage:
                self.add_module(f"pool{stage}", nn.MaxPool2d(2))
                position += 1
            for layer in range(depth):
                name = f"conv{stage + 1}_{layer + 1}"
                self.add_module(
                    name, ConvReLU(inputs, width).requires_grad_(stage >= frozen_stages)
                )
                self.imagenet_names[name] = (f"features.{position}",)
                inputs, position = width, position + 2

    def forward(self, images: Tensor) -> tuple[Tensor]:
        return (super().forward(images),)


@MODELS.register_module()
class VGGBBoxHead(Shared2FCBBoxHead):
    """A box head whose two layers are VGG's pretrained fc6 and fc7, with dropout."""

    def __init__(self, fc_out_channels: int = 4096, dropout: float = 0.5, **kwargs: Any) -> None:
        super().__init__(fc_out_channels, **kwargs)
        self.relu = nn.Sequential(nn.ReLU(inplace=True), nn.Dropout(dropout))
        self.imagenet_names = {
            "shared_fcs.0": ("pre_logits.fc1", "classifier.0"),
            "shared_fcs.1": ("pre_logits.fc2", "classifier.3"),
        }
