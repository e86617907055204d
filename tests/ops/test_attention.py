import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from mmillume.ops import attention
from mmillume.ops.attention import attend, pool_keys, scaled_attention
from mmillume.ops.boxes import valid_pixels


@pytest.mark.parametrize("max_keys", [1, 12, 40, 1000])
def test_keys_are_capped_by_the_unpadded_size(max_keys):
    sizes = [(24, 40), (23, 17), (6, 8), (1, 40), (1, 1)]
    values = torch.randn(len(sizes), 24, 40, 3)
    keys, used = pool_keys(values, valid_pixels(torch.tensor(sizes), (24, 40)), max_keys)
    assert keys.shape[1] <= max_keys
    assert not keys[~used].any()
    for index, (height, width) in enumerate(sizes):
        image = values[index, :height, :width].permute(2, 0, 1)
        pooled = (F.max_pool2d(image, 2**n, ceil_mode=True).flatten(1).T for n in range(1, 8))
        expected = next(cells for cells in pooled if len(cells) <= max_keys)
        assert torch.equal(keys[index, used[index]], expected)


@pytest.mark.parametrize(("depth", "width"), [(1, 4), (8, 32), (64, 256), (128, 512), (37, 150)])
def test_attention_equals_the_masked_matrix(depth, width):
    query, key = torch.randn(2, 2, 30, depth, dtype=torch.double)
    value, used = torch.randn(2, 30, width, dtype=torch.double), torch.rand(2, 30) < 0.6
    logits = (query @ key.mT / depth**0.5).masked_fill(~used[:, None], -torch.inf)
    assert_close(attend(query, key, value, used), logits.softmax(dim=-1) @ value)


def relative_error(actual, expected):
    return (actual.double() - expected).norm() / expected.norm()


@pytest.mark.parametrize("chunk", [1, 2 * 150 * 70, 2**20], ids=["rows", "heads", "whole"])
def test_chunked_attention_equals_torchs_with_its_gradients(monkeypatch, chunk):
    monkeypatch.setattr(attention, "_CPU_CHUNK", chunk)
    inputs = [torch.randn(2, 3, n, 16).bfloat16().requires_grad_() for n in (150, 70, 70)]
    exact = [x.detach().double().requires_grad_() for x in inputs]
    actual, expected = scaled_attention(*inputs), F.scaled_dot_product_attention(*exact)
    assert "Chunked" in actual.grad_fn.next_functions[0][0].name()
    weights = torch.randn_like(actual)
    ours = actual, *torch.autograd.grad(actual, inputs, weights)
    theirs = expected, *torch.autograd.grad(expected, exact, weights.double())
    assert max(map(relative_error, ours, theirs)) < 0.01


@pytest.mark.parametrize("depth", [7, 8])
def test_chunked_attention_heeds_the_mask(depth):
    query, key, value = (torch.randn(2, 30, n).bfloat16() for n in (depth, depth, 32))
    used = torch.rand(2, 30) < 0.6
    expected = attend(query.double(), key.double(), value.double(), used)
    assert relative_error(attend(query, key, value, used), expected) < 0.01
