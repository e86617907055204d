"""Attention from every pixel to a capped number of pooled keys, without the full matrix."""

import torch
import torch.nn.functional as F
from torch import Tensor

from mmillume.ops.boxes import take

_MASKED = -3e4  # a logit whose exponential is zero, and which bf16 holds
_MAX_HEAD = 128  # the widest head that every fused kernel takes


def pool_keys(values: Tensor, valid: Tensor, max_keys: int) -> tuple[Tensor, Tensor]:
    """Max-pool ``values`` (N, H, W, D) over the ``valid`` (N, H, W) top-left part of each map.

    The window is 2×2, doubled until at most ``max_keys`` cells lie on that image, so an image's
    keys do not depend on how far it was padded. Returns keys (N, K, D), zero where unused, and
    which of them (N, K) are in use.
    """
    pooled = torch.where(valid[..., None], values, -torch.inf).permute(0, 3, 1, 2)
    pooled, valid = F.max_pool2d(pooled, 2, ceil_mode=True), valid[:, ::2, ::2]
    keys, used = pooled.flatten(2).transpose(1, 2), valid.flatten(1)
    if used.shape[1] > max_keys:
        keys, used = _coarsest_needed(pooled, valid, max_keys)
    return torch.where(used[..., None], keys, 0), used


def _coarsest_needed(pooled: Tensor, valid: Tensor, max_keys: int) -> tuple[Tensor, Tensor]:
    slots = torch.arange(max_keys, device=valid.device)
    columns, count = valid[:, 0].sum(dim=1, keepdim=True), valid.flatten(1).sum(1, keepdim=True)
    used = slots < count
    index = torch.where(used, slots // columns * valid.shape[2] + slots % columns, 0)
    keys = take(pooled.flatten(2).transpose(1, 2), index)
    if valid[0].numel() <= max_keys:
        return keys, used
    coarser = F.max_pool2d(pooled, 2, ceil_mode=True)
    coarse_keys, coarse_used = _coarsest_needed(coarser, valid[:, ::2, ::2], max_keys)
    fits = count <= max_keys
    return torch.where(fits[..., None], keys, coarse_keys), torch.where(fits, used, coarse_used)


def attend(query: Tensor, key: Tensor, value: Tensor, used: Tensor) -> Tensor:
    """Scaled dot-product attention (N, Q, V) over the ``used`` (N, K) keys.

    ``query`` is (N, Q, D), ``key`` (N, K, D) and ``value`` (N, K, V), with V > D. The fused
    kernels want no mask and heads of one width. So the mask rides in an extra channel, the query
    and key are zero-padded, and a wide value is split into heads that share them.
    """
    depth, width = query.shape[-1], value.shape[-1]
    heads = 1
    while width // heads > _MAX_HEAD and width // heads // 2 > depth and width % (2 * heads) == 0:
        heads *= 2
    spare = width // heads - depth - 1
    query = F.pad(F.pad(query, (0, 1), value=1.0), (0, spare))
    key = F.pad(torch.cat([key, (~used[..., None] * _MASKED).to(key.dtype)], dim=-1), (0, spare))
    attended = F.scaled_dot_product_attention(
        query[:, None].expand(-1, heads, -1, -1).contiguous(),
        key[:, None].expand(-1, heads, -1, -1).contiguous(),
        value.unflatten(-1, (heads, -1)).transpose(1, 2).contiguous(),
        scale=depth**-0.5,
    )
    return attended.transpose(1, 2).flatten(2)
