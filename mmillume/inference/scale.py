"""Whether a frame that is far larger than the model's input is shrunk, or cut into windows.

It may show more of the world at the scale that the model knows, or the same view in more pixels.
The model tells which: it is sure of objects at their learnt size, and hesitant at any other.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from mmillume.evaluation.tiles import clear_of_seams, look, tile_grid
from mmillume.inference.arguments import THRESHOLD
from mmillume.inference.frames import FrameDetector

_FAR_LARGER = 1.9  # the least ratio between two scales that are compared
_FEWEST, _MOST = 12, 48  # windows tried at each scale: a tenth of them, within these bounds
_SURENESS = 20  # a detection counts for its score, as a part of the best one's, to this power
_SETTLED = 5  # frames of a size that must agree before the rest follow them


def learnt_scale(detector: FrameDetector) -> float:
    """The factor by which training resized its frames; 1 if the model does not say."""
    prepare = detector.prepare
    return prepare.tile or (prepare.scale(*prepare.frame) if prepare.frame else 1.0)


def tile_scales(detector: FrameDetector, size: Sequence[int]) -> list[float]:
    """The scales at which a frame might be cut up, coarsest first; none for an ordinary frame."""
    finest, least = learnt_scale(detector), _FAR_LARGER * detector.prepare.scale(*size)
    halvings = math.floor(math.log2(finest / least))
    return [finest / 2**halving for halving in range(halvings, -1, -1)]


def count_sure(
    detector: FrameDetector, image: np.ndarray, scales: Sequence[float]
) -> dict[float | None, float]:
    """How many objects the model is sure of in the whole image (None), and at each scale.

    The counts at a scale are estimated from a sample of its windows.
    """
    size, whole = image.shape[1::-1], np.asarray(detector.whole(image).scores)
    samples: dict[float | None, tuple] = {None: (whole, 1)}
    for scale in scales:
        sides = detector.window(size, scale)
        windows = np.random.default_rng(0).permutation(tile_grid(size, sides))
        windows = windows[: np.clip(len(windows) // 10, _FEWEST, _MOST)]
        seen = look(detector.windows_of(image, scale), windows)
        parts = np.where(clear_of_seams(seen.boxes, seen.windows, size), 1, 0.5)
        samples[scale] = seen.scores, parts * math.prod(size) / math.prod(sides) / len(windows)
    best = max(scores.max(initial=THRESHOLD) for scores, _ in samples.values())
    return {
        scale: float(((scores / best) ** _SURENESS * weights).sum())
        for scale, (scores, weights) in samples.items()
    }


class ScaleChooser:
    """Chooses for each frame until enough of one size agree, since a choice takes many passes."""

    def __init__(self, detector: FrameDetector) -> None:
        self.detector = detector
        self._votes: dict[Sequence[int], Counter] = defaultdict(Counter)

    def __call__(self, image: np.ndarray) -> float | None:
        """The scale at which to cut ``image`` up, or None to take it whole."""
        size = image.shape[1::-1]
        if not (scales := tile_scales(self.detector, size)):
            return self.detector.prepare.tile
        votes = self._votes[size]
        if max(votes.values(), default=0) < _SETTLED:
            counts = count_sure(self.detector, image, scales)
            whole, most = counts.pop(None), max(counts.values())
            if max(whole, most) > 0.5:
                # Another view of the same objects adds a few. A wider view multiplies them.
                finest = max(scale for scale in scales if counts[scale] >= 0.6 * most)
                choice = finest if most > 2 * whole + 1 else None
                votes[choice] += 1
                return choice
        # With nothing to go by, look closely: a few small objects may lie between the samples.
        return votes.most_common(1)[0][0] if votes else scales[-1]
