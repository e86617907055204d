from pathlib import Path

import pytest

from mmillume.datasets.files import list_images
from mmillume.datasets.images import mark_drawn
from mmillume.errors import UserError


@pytest.mark.parametrize(
    "spec",
    [
        "night",
        "night/**/*.png",
        "n*",
        "lists/from-above.txt",
        "night/stems.txt",
        ["night/a.png", "night/x", "./night/a.png"],
    ],
)
def test_folders_globs_and_lists(spec, tree):
    tree("night/a.png", "night/x/b.png", "day/a.png")
    tree({"lists/from-above.txt": "night/a.png\nnight\\x\\b.png", "night/stems.txt": "a\nb\n"})
    found = [Path(file).absolute() for file in list_images(spec)]
    assert found == [Path("night/a.png").absolute(), Path("night/x/b.png").absolute()]


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("gone", "gone does not exist"),
        ("*.jpg", r"No file matches \*\.jpg"),
        ("list.txt", r"list\.txt: b\.png is missing.*1 of 2"),
        ("empty.txt", "holds no images"),
    ],
)
def test_mistakes(spec, message, tree):
    tree("a.png", {"list.txt": "a.png\nb.png", "empty.txt": ""})
    with pytest.raises(UserError, match=message):
        list_images(spec)


@pytest.mark.parametrize("marked", [True, False])
def test_drawn_pictures_are_never_input(marked, tree):
    tree("in/a.png", "in/pictures/b.png", "in/out/pictures/x/a.png.jpg")
    if marked:
        mark_drawn("in/out/pictures")
    else:  # as earlier releases left them
        tree({"in/out/results.json": "[]", "in/out/images.json": "{}"})
    for spec in ("in", "in/**/*"):
        assert list_images(spec) == ["in/a.png", "in/pictures/b.png"]
    for spec in ("in/out/pictures", "in/out/pictures/x", "in/out/pictures/x/a.png.jpg"):
        with pytest.raises(UserError, match="pictures that `detect` drew on"):
            list_images(spec)
