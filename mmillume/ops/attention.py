"""Attention without the full matrix, and from every pixel to a capped number of pooled keys."""

from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from mmillume.ops.boxes import take
from mmillume.ops.graphs import shapes_may_vary

_MASKED = -3e4  # a logit whose exponential is zero, and which bf16 holds
_MAX_HEAD = 128  # the widest head that every fused kernel takes
_CPU_CHUNK = 2**20  # a CPU takes this many logits at a time, to stay within its cache


def scaled_attention(
    query: Tensor, key: Tensor, value: Tensor, scale: float | None = None
) -> Tensor:
    """``F.scaled_dot_product_attention`` for (N, heads, L, D), but faster in bf16 on a CPU."""
    if not _in_chunks(query):
        return F.scaled_dot_product_attention(query, key, value, scale=scale)
    query = query * (query.shape[-1] ** -0.5 if scale is None else scale)
    flat = (x.bfloat16().flatten(0, 1).contiguous() for x in (query, key, value))
    return _ChunkedAttention.apply(*flat).unflatten(0, query.shape[:2])


def _in_chunks(query: Tensor) -> bool:
    return query.dtype == torch.bfloat16 and shapes_may_vary(query)


class _ChunkedAttention(torch.autograd.Function):
    """Attention on (heads, L, D) as plain products, which beat torch's fused kernel in bf16."""

    @staticmethod
    def weights(query: Tensor, key: Tensor) -> Iterator[tuple[slice, slice, Tensor]]:
        """Some heads, some of their queries, and those queries' weights on the keys."""
        (count, length, _), keys = query.shape, key.mT.contiguous()
        rows = min(length, max(64, _CPU_CHUNK // key.shape[1]))
        heads = max(1, _CPU_CHUNK // (rows * key.shape[1]))
        for head in range(0, count, heads):
            for row in range(0, length, rows):
                some, part = slice(head, head + heads), slice(row, row + rows)
                yield some, part, (query[some, part] @ keys[some]).softmax(dim=-1)

    @staticmethod
    def forward(ctx: Any, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        ctx.save_for_backward(query, key, value)
        attended = value.new_empty(*query.shape[:2], value.shape[2])
        for some, part, weights in _ChunkedAttention.weights(query, key):
            attended[some, part] = weights @ value[some]
        return attended

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        query, key, value = ctx.saved_tensors
        gradient, values = gradient.contiguous(), value.mT.contiguous()
        for_query = torch.empty_like(query)
        for_key, for_value = torch.zeros(key.mT.shape), torch.zeros(values.shape)
        for some, part, weights in _ChunkedAttention.weights(query, key):
            for_logits = torch.ops.aten._softmax_backward_data(
                gradient[some, part] @ values[some], weights, -1, weights.dtype
            )
            for_query[some, part] = for_logits @ key[some]
            for_key[some] += query[some, part].mT.contiguous() @ for_logits
            for_value[some] += gradient[some, part].mT.contiguous() @ weights
        return for_query, for_key.mT.to(key.dtype), for_value.mT.to(value.dtype)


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
    if _in_chunks(query):  # which takes any widths, and bf16 numbers in pairs
        spare = 1 - depth % 2
    else:
        while width // heads > max(_MAX_HEAD, 2 * depth + 1) and width % (2 * heads) == 0:
            heads *= 2
        spare = width // heads - depth - 1
    query = F.pad(F.pad(query, (0, 1), value=1.0), (0, spare))
    key = F.pad(torch.cat([key, (~used[..., None] * _MASKED).to(key.dtype)], dim=-1), (0, spare))
    attended = scaled_attention(
        query[:, None].expand(-1, heads, -1, -1).contiguous(),
        key[:, None].expand(-1, heads, -1, -1).contiguous(),
        value.unflatten(-1, (heads, -1)).transpose(1, 2).contiguous(),
        scale=depth**-0.5,
    )
    return attended.transpose(1, 2).flatten(2)
