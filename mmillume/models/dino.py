"""Meta's DINOv2: timm's layers, run at any image size."""

import re
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmillume.errors import UserError
from mmillume.models.pretrained import read_weights
from mmillume.ops.attention import scaled_attention

PATCH = 14
_HEAD_WIDTH = 64
# From the names in Meta's own files on Hugging Face to timm's.
_RENAMES = {
    r"embeddings\.patch_embeddings\.projection": "patch_embed.proj",
    r"embeddings\.position_embeddings": "pos_embed",
    r"embeddings\.": "",
    r"encoder\.layer": "blocks",
    r"attention\.output\.dense": "attn.proj",
    r"attention\.attention": "attn",
    r"layer_scale(\d)\.lambda1": r"ls\1.gamma",
    "layernorm": "norm",
}


class Dino(nn.Module):
    """A DINOv2 of this ``width`` and ``depth``, trained on ``side`` × ``side`` patches."""

    def __init__(self, width: int = 384, depth: int = 12, side: int = 37) -> None:
        from timm.models.vision_transformer import VisionTransformer  # takes a second

        super().__init__()
        self.width, self.side = width, side
        self.vit: Any = VisionTransformer(
            img_size=side * PATCH,
            patch_size=PATCH,
            num_classes=0,
            embed_dim=width,
            depth=depth,
            num_heads=width // _HEAD_WIDTH,
            init_values=1e-5,
        )

    @classmethod
    def pretrained(cls, source: str, key: str) -> "Dino":
        """The DINOv2 in ``source``, whatever its size. ``key`` is the setting that errors name."""
        weights = _read(source, key)
        _, positions, width = weights["pos_embed"].shape
        depth = sum(name.endswith("ls1.gamma") for name in weights)
        dino = cls(width, depth, round((positions - 1) ** 0.5))
        dino._fill(weights, source, key)
        return dino

    def load(self, source: str, key: str) -> None:
        """Take the weights of a Hugging Face name or a file, in timm's layout or in Meta's."""
        self._fill(_read(source, key), source, key)

    def _fill(self, weights: dict[str, Tensor], source: str, key: str) -> None:
        try:
            self.vit.load_state_dict(weights)
        except RuntimeError as error:
            raise UserError(
                f"{key}: {source} is not a DINOv2 of width {self.width} and depth "
                f"{len(self.vit.blocks)} without registers."
            ) from error

    def embed(self, images: Tensor, grid: list[int]) -> Tensor:
        """The class token and a ``grid`` of patches (N, 1 + H * W, C), with their positions.

        ``images`` are ImageNet-normalised RGB, and are resized to fit the grid.
        """
        vit = self.vit
        images = F.interpolate(images, [PATCH * cells for cells in grid], mode="bilinear")
        square = vit.pos_embed[:, 1:].transpose(1, 2).reshape(1, -1, self.side, self.side)
        patches = vit.patch_embed.proj(images) + F.interpolate(square, grid, mode="bicubic")
        first = (vit.cls_token + vit.pos_embed[:, :1]).expand(images.shape[0], 1, -1)
        return torch.cat([first, patches.flatten(2).transpose(1, 2)], dim=1)

    def run(self, tokens: Tensor, start: int, stop: int) -> Tensor:
        """Pass ``tokens`` (N, L, C) through these blocks, with an attention that suits a CPU."""
        for block in self.vit.blocks[start:stop]:
            projected = block.attn.qkv(block.norm1(tokens))
            parts = projected.reshape(tokens.shape[0], -1, 3, block.attn.num_heads, _HEAD_WIDTH)
            attended = scaled_attention(*parts.permute(2, 0, 3, 1, 4).unbind())
            tokens = tokens + block.ls1(block.attn.proj(attended.transpose(1, 2).flatten(2)))
            tokens = tokens + block.ls2(block.mlp(block.norm2(tokens)))
        return tokens

    def forward(self, images: Tensor, grid: list[int]) -> Tensor:
        """The last layer's features (N, C, H, W) on a ``grid``."""
        tokens = self.vit.norm(self.run(self.embed(images, grid), 0, len(self.vit.blocks)))
        return as_map(tokens[:, 1:], grid)


def as_map(patches: Tensor, grid: list[int]) -> Tensor:
    """Lay ``patches`` (N, H * W, C) out as (N, C, H, W)."""
    return patches.reshape(patches.shape[0], *grid, patches.shape[2]).permute(0, 3, 1, 2)


def _read(source: str, key: str) -> dict[str, Tensor]:
    weights = {}
    for name, value in read_weights(source, key).items():
        for old, new in _RENAMES.items():
            name = re.sub(old, new, name)
        weights[name] = value
    weights.pop("mask_token", None)
    for name in [name for name in weights if ".query." in name]:
        parts = [weights.pop(name.replace("query", part)) for part in ("query", "key", "value")]
        weights[name.replace("query", "qkv")] = torch.cat(parts)
    if "pos_embed" not in weights:
        raise UserError(f"{key}: {source} is not a DINOv2.")
    return weights
