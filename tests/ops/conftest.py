from contextlib import nullcontext

import pytest

from mmillume.ops.graphs import graph_kernels


@pytest.fixture(params=[nullcontext, graph_kernels], ids=["any shapes", "fixed shapes"])
def either_path(request):
    """Run the test on the path that a CPU takes, and on the one that a graph takes."""
    with request.param():
        yield
