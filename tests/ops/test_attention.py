import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from mmillume.ops.attention import attend, pool_keys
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
