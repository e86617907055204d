"""Where each class lies in a head's weights, so that classes can move between heads by name."""

import copy
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from mmillume.errors import UserError
from mmillume.models.heads.stock import MASK_PARTS

_YOLO_ROWS = 5  # a box and its objectness, which come before the classes


class Rows(NamedTuple):
    """A tensor's rows: ``groups`` times (``before``, ``width`` for each class, ``after``).

    A group is an anchor's. ``after`` holds the background. A tensor that is not ``named`` is sized
    by the classes, but its rows do not stand for them.
    """

    groups: int
    before: int
    width: int
    after: int
    named: bool = True

    def size(self, classes: int) -> int:
        return self.groups * (self.before + classes * self.width + self.after)

    def classes(self, size: int) -> int:
        return (size // self.groups - self.before - self.after) // self.width

    def move(self, source: Tensor, into: Tensor, labels: Mapping[int, int]) -> Tensor:
        """``into``, with the rows of ``source`` for the background and for these ``labels``."""
        source, moved = (x.unflatten(0, (self.groups, -1)) for x in (source, into.clone()))
        pairs = [(row, row) for row in range(-self.after, self.before)]
        for old, new in (labels if self.named else {0: 0}).items():
            starts = (self.before + label * self.width for label in (old, new))
            pairs += zip(*(range(start, start + self.width) for start in starts))
        old_rows, new_rows = torch.tensor(pairs, dtype=torch.long).view(-1, 2).T
        moved[:, new_rows] = source[:, old_rows].to(moved)
        return moved.flatten(0, 1)


def find_rows(build: Callable[[int], nn.Module]) -> dict[str, Rows]:
    """See which entries of a state dict grow when ``build`` is given one more class."""
    with torch.random.fork_rng(devices=[]):
        small, large = build(2), build(3).state_dict()
    found = {}
    for key, value in small.state_dict().items():
        if value.dim() and (step := len(large[key]) - len(value)):
            rest = len(value) - 2 * step
            if isinstance(small.get_submodule(key.rpartition(".")[0]), nn.Linear):
                found[key] = Rows(1, 0, step, rest)
            elif rest == step * _YOLO_ROWS:
                found[key] = Rows(step, _YOLO_ROWS, 1, 0)
            else:
                found[key] = Rows(step, 0, 1, rest // step)
    return found


def with_classes(settings: Any, count: int, masks: bool = False) -> Any:
    """A copy of a model's ``settings`` for ``count`` classes. Mask heads keep theirs by default."""
    if isinstance(settings, list | tuple):
        return type(settings)(with_classes(item, count, masks) for item in settings)
    if not isinstance(settings, dict):
        return settings
    changed = type(settings)()
    for key, value in settings.items():
        kept = str(key).startswith(("rpn_", "semantic_", *(() if masks else MASK_PARTS)))
        if key == "num_classes":
            changed[key] = count
        else:
            changed[key] = copy.deepcopy(value) if kept else with_classes(value, count, masks)
    return changed


def class_count(detector: dict) -> int:
    """The number of classes that a stock detector's settings give its box head."""
    head = detector.get("roi_head", detector).get("bbox_head")
    head = head[-1] if isinstance(head, list) else head
    if not head or "num_classes" not in head:
        raise UserError(f"{detector['type']} cannot be adapted: no box head has num_classes.")
    return head["num_classes"]
