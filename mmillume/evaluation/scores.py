"""What a deployment asks of labelled images: precision, recall, confusions and the worst images."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from mmillume.evaluation.ap import integrate
from mmillume.evaluation.matching import (
    HIT,
    IGNORED,
    MISS,
    Detections,
    Flat,
    Matches,
    Truth,
    match,
)
from mmillume.paths import atomic_write


class Curve(NamedTuple):
    """A class's figures, in percent, as its threshold sinks through its detections' scores.

    The first entry is for a threshold that no detection reaches.
    """

    threshold: np.ndarray
    precision: np.ndarray
    recall: np.ndarray
    f1: np.ndarray

    @classmethod
    def of(cls, matches: Matches) -> "Curve":
        counted = matches.outcomes[0] != IGNORED
        scores = np.append(np.inf, matches.scores[counted])
        hits = np.append(0, np.cumsum(matches.outcomes[0, counted] == HIT))
        kept = np.flatnonzero(np.diff(scores, append=-np.inf))  # no threshold parts equal scores
        hits, objects = 100 * hits[kept], max(1, matches.objects.sum())
        return cls(scores[kept], hits / kept.clip(1), hits / objects, 2 * hits / (kept + objects))


class Scored:
    """Detections on labelled images. Both lists hold one entry an image, in its original pixels."""

    def __init__(
        self,
        detections: Sequence[Detections],
        truths: Sequence[Truth],
        num_classes: int,
        protocol: str = "area",
    ) -> None:
        self.detections, self.truths = detections, truths
        self.num_classes, self.protocol = num_classes, protocol
        self.matches = match(detections, truths, num_classes, protocol == "coco")
        self.objects = np.array([own.objects.sum() for own in self.matches])

    @cached_property
    def curves(self) -> list[Curve]:
        return [Curve.of(own) for own in self.matches]

    @cached_property
    def ap50(self) -> np.ndarray:
        """(C,) by the protocol; NaN for a class that has no object."""
        return integrate(self.matches, self.protocol)[0]

    @cached_property
    def ap(self) -> np.ndarray:
        """(C,) AP50-95, which is COCO's whatever the protocol."""
        same = self.protocol == "coco"
        coco = self.matches if same else match(self.detections, self.truths, self.num_classes, True)
        return integrate(coco, "coco").mean(0)

    @property
    def best_thresholds(self) -> np.ndarray:
        """(C,) those with the highest F1 on these very labels; 1 for a class with no hit."""
        return np.array([min(1, own.threshold[own.f1.argmax()]) for own in self.curves])

    def at(self, thresholds: ArrayLike) -> dict[str, np.ndarray]:
        """Each class's (C,) precision, recall and F1 among detections from its threshold up."""
        limits = np.broadcast_to(thresholds, self.num_classes)
        places = [(own.threshold >= limit).sum() - 1 for own, limit in zip(self.curves, limits)]
        values = np.array([[x[i] for x in own[1:]] for own, i in zip(self.curves, places)])
        values[self.objects == 0] = np.nan
        return dict(zip(("precision", "recall", "F1"), values.T))

    def table(self, thresholds: ArrayLike) -> dict[str, np.ndarray]:
        """Every figure of each class (C,), by name."""
        return {"AP50": self.ap50, "AP": self.ap, **self.at(thresholds)}

    def mistakes(self, thresholds: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """How many objects each image has that were missed, and how many false detections."""
        missed, false = np.zeros((2, len(self.truths)), int)
        for own, limit in zip(self.matches, np.broadcast_to(thresholds, self.num_classes)):
            hits, misses = (
                np.bincount(own.images[(own.scores >= limit) & kind], minlength=len(missed))
                for kind in (own.outcomes[0] == HIT, own.outcomes[0] == MISS)
            )
            missed += own.objects - hits
            false += misses
        return missed, false

    def save(self, path: str | Path) -> None:
        """Keep the detections and the labels, so that no model need run to score them again."""
        found, true = Flat.of(self.detections)._asdict(), Flat.of(self.truths)._asdict()
        arrays = found | {f"true_{name}": column for name, column in true.items()}
        with atomic_write(path) as partial, partial.open("wb") as file:
            np.savez_compressed(file, counts=[len(self.truths), self.num_classes], **arrays)

    @classmethod
    def load(cls, path: str | Path, protocol: str = "area") -> "Scored":
        with np.load(path) as file:
            num_images, num_classes = file["counts"].tolist()
            found, true = (
                Flat(*(file[prefix + name] for name in Flat._fields)).split(num_images)
                for prefix in ("", "true_")
            )
        truths = [Truth(boxes, labels, ignored > 0) for boxes, labels, ignored in true]
        return cls([Detections(*own) for own in found], truths, num_classes, protocol)


def format_table(classes: Sequence[str], table: Mapping[str, np.ndarray]) -> list[str]:
    """``Scored.table`` and any ``threshold`` as lines of text, with the means last."""
    width = max(map(len, [*classes, "mean"]))
    titles = ["AP50-95" if name == "AP" else name for name in table]

    def line(name: str, cells: Sequence[str]) -> str:
        return f"  {name:<{width}}" + "".join(f"{cell:>11}" for cell in cells)

    def cells(index: int) -> list[str]:
        if np.isnan(table["AP50"][index]):
            return ["no objects"]
        return [f"{x[index]:.{2 if name == 'threshold' else 1}f}" for name, x in table.items()]

    means = [f"{np.nanmean(x):.1f}" for name, x in table.items() if name != "threshold"]
    rows = [line(name, cells(index)) for index, name in enumerate(classes)]
    return [line("", titles), *rows, line("mean", means)]
