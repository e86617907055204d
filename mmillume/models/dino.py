"""Meta's DINOv2, frozen, and run straight from its weights in Hugging Face's layout."""

import itertools

import torch
import torch.nn.functional as F
from torch import Tensor

STRIDE = 16  # images shrink so that a patch covers this many pixels
PATCH_WEIGHT = "embeddings.patch_embeddings.projection.weight"
_HEAD_WIDTH = 64


class Dino:
    """Not a module, so that its weights stay out of checkpoints. They set its size and dtype."""

    def __init__(self, weights: dict[str, Tensor]) -> None:
        self.weights = weights
        self.width, _, self.patch, _ = weights[PATCH_WEIGHT].shape
        layers = map("encoder.layer.{}.".format, itertools.count())
        self.layers = list(itertools.takewhile(lambda n: f"{n}norm1.weight" in weights, layers))

    def __call__(self, images: Tensor) -> Tensor:
        """Float features (N, width, H / STRIDE, W / STRIDE) of ImageNet-normalised RGB images."""
        grid = [-(-length // STRIDE) for length in images.shape[2:]]
        images = F.pad(images, (0, -images.shape[3] % STRIDE, 0, -images.shape[2] % STRIDE))
        images = F.interpolate(images, [self.patch * cells for cells in grid], mode="bilinear")
        tokens = self._embed(images, grid)
        for layer in self.layers:
            attended = self._attend(f"{layer}attention.", self._norm(f"{layer}norm1", tokens))
            tokens = tokens.addcmul(self.weights[f"{layer}layer_scale1.lambda1"], attended)
            hidden = F.gelu(self._linear(f"{layer}mlp.fc1", self._norm(f"{layer}norm2", tokens)))
            mixed = self._linear(f"{layer}mlp.fc2", hidden)
            tokens = tokens.addcmul(self.weights[f"{layer}layer_scale2.lambda1"], mixed)
        return self._norm("layernorm", tokens)[:, 1:].float().transpose(1, 2).unflatten(2, grid)

    def _embed(self, images: Tensor, grid: list[int]) -> Tensor:
        """The class token and the patches (N, 1 + H * W, width), with their positions added."""
        weight, bias = self._layer(PATCH_WEIGHT.removesuffix(".weight"))
        patches = F.conv2d(images.to(weight.dtype), weight, bias, self.patch)
        positions = self.weights["embeddings.position_embeddings"]
        side = round((positions.shape[1] - 1) ** 0.5)
        square = positions[:, 1:].float().transpose(1, 2).unflatten(2, (side, side))
        patches = patches + F.interpolate(square, grid, mode="bicubic").to(weight.dtype)
        first = (self.weights["embeddings.cls_token"] + positions[:, :1]).expand(len(images), 1, -1)
        return torch.cat([first, patches.flatten(2).transpose(1, 2)], dim=1)

    def _attend(self, name: str, tokens: Tensor) -> Tensor:
        query, key, value = (
            self._linear(f"{name}attention.{part}", tokens)
            .unflatten(2, (-1, _HEAD_WIDTH))
            .transpose(1, 2)
            for part in ("query", "key", "value")
        )
        attended = F.scaled_dot_product_attention(query, key, value)
        return self._linear(f"{name}output.dense", attended.transpose(1, 2).flatten(2))

    def _layer(self, name: str) -> tuple[Tensor, Tensor]:
        return self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]

    def _linear(self, name: str, tokens: Tensor) -> Tensor:
        return F.linear(tokens, *self._layer(name))

    def _norm(self, name: str, tokens: Tensor) -> Tensor:
        return F.layer_norm(tokens, [self.width], *self._layer(name), eps=1e-6)
