import os

import pytest

from mmillume.engine.loaders import usable_cores


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs an affinity mask")
def test_workers_are_counted_from_the_cores_that_the_process_may_use(monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {5})
    assert usable_cores() == 1
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "4")
    assert usable_cores() == 1
