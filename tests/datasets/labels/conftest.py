from pathlib import Path

import pytest
from PIL import Image

from mmillume.datasets.labels import read_labels


@pytest.fixture
def tree(tmp_path, monkeypatch):
    """Write files in a fresh working directory: 80x50 images by name, and {name: content}."""
    monkeypatch.chdir(tmp_path)

    def write(*items):
        for item in items:
            for name, content in ({item: None} if isinstance(item, str) else item).items():
                Path(name).parent.mkdir(parents=True, exist_ok=True)
                if content is None:
                    Image.new("RGB", (80, 50)).save(name)
                else:
                    Path(name).write_bytes(content if type(content) is bytes else content.encode())

    return write


@pytest.fixture
def read(tmp_path):
    """Return what ``read_labels`` finds, as {image's relative path: [(class name, *box)]}."""

    def collect(*args, **options):
        labels = read_labels(*args, **options)
        paths = [Path(path).absolute().relative_to(tmp_path).as_posix() for path in labels.paths]
        found = {path: [] for path in paths}
        for image, category, box in zip(labels.image, labels.category, labels.boxes.tolist()):
            found[paths[image]].append((labels.names[category], *(round(x, 2) for x in box)))
        return found

    return collect
