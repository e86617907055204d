import pytest

from mmillume.deploy.export import export


@pytest.fixture(scope="session")
def exported(tmp_path_factory, trained_checkpoint):
    """The tiny trained detector as model.pth, with model.onnx beside it."""
    path = tmp_path_factory.mktemp("exported") / "model.pth"
    list(export(trained_checkpoint, path))
    return path
