"""The few shapes that batches are padded to, so that varied images need few graphs."""

from typing import NamedTuple

from mmillume.ops.graphs import MAX_GRAPHS


class Canvas(NamedTuple):
    """The padded shape of a batch."""

    height: int
    width: int
    slots: int


class Canvases:
    """The shapes that are in use."""

    LIMIT = MAX_GRAPHS // 2  # each may be captured with and without the teacher
    MAX_WASTE = 1.25
    CHEAP_SLOTS = 128  # more are for the batches that need them, as each slows the matching

    def __init__(self) -> None:
        self.known: list[Canvas] = []

    def fit(self, needed: Canvas) -> Canvas:
        """A known shape that holds ``needed`` with little waste, or else a new one."""
        roomy = [known for known in self.known if all(a >= b for a, b in zip(known, needed))]
        roomy = [known for known in roomy if known.slots <= max(needed.slots, self.CHEAP_SLOTS)]
        best = min(roomy, key=lambda known: (known.height * known.width, known.slots), default=None)
        full = len(self.known) >= self.LIMIT
        most = self.MAX_WASTE * needed.height * needed.width
        if best is not None and (full or best.height * best.width <= most):
            return best
        if not full:
            self.known.append(needed)
        return needed
