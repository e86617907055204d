import cv2
import numpy as np
import pytest

from mmillume.configure.mirrors import mirror_pairs


def draw(shape, rng, turn=0, noise=0, side=32):
    """A grey crop of a letter, an arrow, or a disc with a small arrow. "-" mirrors it."""
    mask = np.zeros((96, 96), np.uint8)
    name = shape.lstrip("-")
    if name == "arrow":
        cv2.arrowedLine(mask, (10, 48), (86, 48), 255, 10, tipLength=0.4)
    elif name == "sign":
        cv2.circle(mask, (48, 48), 44, 255, -1)
        cv2.arrowedLine(mask, (28, 48), (68, 48), 0, 5, tipLength=0.35)
    else:
        cv2.putText(mask, name, (16, 78), cv2.FONT_HERSHEY_SIMPLEX, 3, 255, 8)
    mask = mask[:, ::-1] if shape[0] == "-" else mask
    move = cv2.getRotationMatrix2D((48, 48), rng.uniform(-turn, turn), 1)
    mask = cv2.warpAffine(np.pad(mask, 8), move, (112, 112))
    x, y, width, height = cv2.boundingRect(mask) + rng.integers(-3, 4, 4)
    mask = cv2.resize(mask[max(y, 0) : y + height, max(x, 0) : x + width], (side, side)) / 255
    ground = cv2.resize(rng.uniform(90, 165, (4, 4)), (side, side))
    pixels = ground + mask * (rng.choice([20, 235]) - ground) + rng.normal(0, noise, mask.shape)
    return cv2.resize(pixels.clip(0, 255).astype(np.uint8), (32, 32))


def pairs_among(shapes, count=40, **options):
    rng, labels = np.random.default_rng(0), np.tile(np.arange(len(shapes)), count)
    return mirror_pairs(np.array([draw(shapes[label], rng, **options) for label in labels]), labels)


@pytest.mark.parametrize("shapes", [("arrow", "-arrow"), ("b", "d"), ("p", "q"), ("sign", "-sign")])
@pytest.mark.parametrize(
    "options", [dict(count=8), dict(turn=15, noise=25), dict(side=14, noise=8)]
)
def test_mirror_images_are_found(shapes, options):
    assert pairs_among(shapes, **options) == [(0, 1)]


def test_they_are_found_among_other_classes():
    assert pairs_among("AbOkdEXR7", turn=10, noise=15) == [(1, 4)]


@pytest.mark.parametrize("shapes", ["AOX", "kER7", ("arrow", "sign"), "bb", "b"])
def test_other_classes_keep_their_flips(shapes):
    assert pairs_among(shapes, turn=10, noise=15) == []
