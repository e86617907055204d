import pytest
import torch
from mmengine.registry import init_default_scope

import mmillume.plugin  # noqa: F401


def pytest_collection_modifyitems(items):
    if not torch.cuda.is_available():
        for item in items:
            if item.get_closest_marker("gpu"):
                item.add_marker(pytest.mark.skip(reason="needs a CUDA device"))


@pytest.fixture(autouse=True)
def seeded_in_mmdet_scope():
    init_default_scope("mmdet")
    torch.manual_seed(0)
