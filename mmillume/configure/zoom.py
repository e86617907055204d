"""Measuring how much larger one set of images shows things than another does, without labels.

A large frame may show more of the world, or the same scene in more pixels. So parts of it of
several sizes, up to the whole frame, are shrunk to thumbnails, and a pretrained network says which
of them look most like thumbnails of the other set.
"""

import functools
import math
from collections.abc import Sequence

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from mmdet.models import ResNet
from torch import Tensor

from mmillume.datasets.base import ImageFiles
from mmillume.errors import UserError
from mmillume.models.pretrained import load_pretrained

WEIGHTS = "timm/resnet18.tv_in1k"
_SIDE, _THUMBNAILS = 128, 32
_MOST_PIXELS = 400_000_000  # that are decoded from one set
_CLEARLY = 0.7  # how much nearer a zoom between the two plain ones must be


def measure_zoom(
    data: ImageFiles, frames: np.ndarray, other: ImageFiles, usual: np.ndarray, extent: float
) -> float:
    """Return how many pixels of ``data`` span what one pixel of ``other`` does: 1 or more.

    ``frames`` and ``usual`` are the indices of the images of each to look at. Squares of at most
    ``extent`` pixels of ``other`` are compared.
    """
    short, other_short = (
        np.median(d.headers[i, :2].min(1)) for d, i in ((data, frames), (other, usual))
    )
    if (ratio := short / other_short) < 1.1:
        return 1.0
    zooms = np.geomspace(1, ratio, max(1, round(math.log2(ratio))) + 1)
    share = min(1, extent / other_short)
    ((reference, _),) = _features(other, usual, [share])
    parts = _features(data, frames, share * zooms / ratio)
    distances = np.array([_distance(reference, *part) for part in parts])
    distances[1:-1] /= _CLEARLY
    return float(zooms[distances.argmin()])


def _features(
    data: ImageFiles, indices: np.ndarray, shares: Sequence[float] | np.ndarray
) -> list[tuple[list[Tensor], Tensor]]:
    """Describe random squares whose side is each of ``shares`` of their image's short side.

    Returns for each share two layers' (N, C) features, and (N, N) which squares are unrelated.
    """
    random = np.random.default_rng(0)
    affordable = int(_MOST_PIXELS / data.headers[indices, :2].prod(1).mean())
    chosen = random.permutation(indices)[: np.clip(affordable, 4, _THUMBNAILS)]
    each, thumbnails = -(-_THUMBNAILS // len(chosen)), []
    for index in chosen:
        image = data.read(index)
        thumbnails += [[_thumbnail(image, share, random) for share in shares] for _ in range(each)]
    origin = torch.arange(len(chosen)).repeat_interleave(each)
    found = []
    for share, images in zip(shares, torch.from_numpy(np.array(thumbnails)).unbind(1)):
        with torch.no_grad():
            levels = _network()((images.flip(3).permute(0, 3, 1, 2) / 255 - 0.45) / 0.226)
        groups = origin if share > 0.5 else torch.arange(len(origin))
        found.append(([F.normalize(x.mean((2, 3))) for x in levels], groups[:, None] != groups))
    return found


def _thumbnail(image: np.ndarray, share: float, random: np.random.Generator) -> np.ndarray:
    side = max(1, round(share * min(image.shape[:2])))
    top, left = random.integers(np.array(image.shape[:2]) - side + 1)
    square = image[top : top + side, left : left + side]
    method = cv2.INTER_AREA if side > _SIDE else cv2.INTER_CUBIC
    return cv2.resize(square, (_SIDE, _SIDE), interpolation=method)


def _distance(reference: list[Tensor], features: list[Tensor], unrelated: Tensor) -> float:
    """The energy distance between two sets of thumbnails, as a mean over the layers."""
    distances = []
    for ours, theirs in zip(features, reference):
        usual = torch.pdist(theirs).mean()
        spread = torch.cdist(ours, ours)[unrelated].mean() if unrelated.any() else usual
        distances.append(2 * torch.cdist(ours, theirs).mean() - spread - usual)
    return float(torch.stack(distances).clamp(min=1e-4).log().mean().exp())


@functools.cache
def _network() -> ResNet:
    with torch.random.fork_rng([]):
        network = ResNet(18, out_indices=(2, 3))
    try:
        load_pretrained([network], WEIGHTS)
    except UserError as error:
        raise UserError(
            f"The images differ widely in size, and {WEIGHTS}, which tells whether to cut or "
            "shrink the large ones, could not be downloaded. Say which: give --source-frames and "
            "--target-frames as tile or shrink."
        ) from error
    network.eval()
    return network
