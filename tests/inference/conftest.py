import pytest
import torch

from mmillume.inference.export import export


@pytest.fixture(autouse=True)
def no_gpu(monkeypatch):
    """ONNX runs on the CPU, and a GPU rounds too differently for these comparisons."""
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)


@pytest.fixture(scope="session")
def exported(tmp_path_factory, trained_checkpoint):
    """The tiny trained detector as model.pth, with model.onnx beside it."""
    path = tmp_path_factory.mktemp("exported") / "model.pth"
    list(export(trained_checkpoint, path))
    return path
