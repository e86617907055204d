"""What a user says about their data and model, for every tool that writes a config.

This module imports no torch, so a tool can parse its arguments at once.
"""

import argparse
import os
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

from mmillume.errors import UserError

FRAMES = ("auto", "tile", "shrink")
Names = str | os.PathLike | Sequence[str | os.PathLike] | None


@dataclass(init=False)
class Options:
    """The options of ``mmillume new_config``, under the same names. ``add_options`` describes them.

    Those that can be repeated take one value or several.
    """

    source: list[str]
    target: list[str]
    source_images: list[str]
    val: list[str]
    val_images: list[str]
    target_labels: list[str]
    target_labels_images: list[str]
    classes: list[str]
    ignore: list[str]
    base: str | None
    model: str | None
    weights: str | None
    steps: int | None
    source_frames: str
    target_frames: str
    attention: bool
    trust_labels: bool

    def __init__(
        self,
        source: Names,
        target: Names,
        source_images: Names = (),
        val: Names = (),
        val_images: Names = (),
        target_labels: Names = (),
        target_labels_images: Names = (),
        classes: Names = (),
        ignore: Names = (),
        base: str | None = None,
        model: str | os.PathLike | None = None,
        weights: str | os.PathLike | None = None,
        steps: int | None = None,
        source_frames: str = "auto",
        target_frames: str = "auto",
        attention: bool = False,
        trust_labels: bool = False,
    ) -> None:
        self.source, self.source_images = _listed(source), _listed(source_images)
        self.val, self.val_images = _listed(val), _listed(val_images)
        self.target, self.target_labels = _listed(target), _listed(target_labels)
        self.target_labels_images = _listed(target_labels_images)
        self.classes, self.ignore = _listed(classes), _listed(ignore)
        self.base, self.steps = base, steps
        self.model, self.weights = (None if x is None else os.fspath(x) for x in (model, weights))
        self.source_frames, self.target_frames = source_frames, target_frames
        self.attention, self.trust_labels = attention, trust_labels
        self._check()

    @classmethod
    def from_args(cls, args: argparse.Namespace) -> "Options":
        """Take what a parser with ``add_options`` has parsed."""
        return cls(**{field.name: getattr(args, field.name) for field in fields(cls)})

    def _check(self) -> None:
        for name in ("source", "target"):
            if not getattr(self, name):
                raise UserError(f"--{name} is required.")
            if (frames := getattr(self, f"{name}_frames")) not in FRAMES:
                raise UserError(f"--{name}-frames takes {', '.join(FRAMES)}, not {frames!r}.")
        for name in ("val", "target_labels"):
            if getattr(self, f"{name}_images") and not getattr(self, name):
                flag = "--" + name.replace("_", "-")
                raise UserError(f"{flag}-images needs {flag}.")
        if self.model and self.base:
            raise UserError("--model and --base both choose the model. Give one of them.")
        if self.attention and not self.model:
            raise UserError("--attention needs --model. The shipped recipes decide for themselves.")
        if self.steps is not None and not (type(self.steps) is int and self.steps > 0):
            raise UserError(f"--steps must be a whole number above 0, not {self.steps!r}.")


def _listed(names: Names) -> list[str]:
    listed = [names] if isinstance(names, str | os.PathLike) else names or ()
    return [os.fspath(name) for name in listed]


def add_options(parser: argparse.ArgumentParser) -> None:
    """Add the arguments that ``Options.from_args`` reads."""
    data = parser.add_argument_group("data (each of these can be repeated)")

    def many(flag: str, metavar: str, about: str, **settings: Any) -> None:
        data.add_argument(flag, nargs="+", action="extend", metavar=metavar, help=about, **settings)

    many("--source", "LABELS", "labelled source images: COCO, VOC or YOLO", required=True)
    many("--source-images", "DIR", "their images: one folder for all, or one for each")
    many(
        "--target",
        "IMAGES",
        "unlabelled target images: a folder, a glob, a list file or a video",
        required=True,
    )
    many("--val", "LABELS", "labels of other target images, only to score on")
    many("--val-images", "DIR", "their images")
    many("--target-labels", "LABELS", "labels of a few target images, to train on")
    many("--target-labels-images", "DIR", "their images, if neither in the target nor beside them")
    many("--classes", "NAME", "keep only these classes, in this order; OLD=NEW renames or merges")
    many("--ignore", "NAME", "make a class's boxes ignore regions: neither objects nor background")
    parser.add_argument(
        "--trust-labels",
        action="store_true",
        help="go on although many labels are clipped, empty or without an image",
    )

    add = parser.add_argument_group("training").add_argument
    add("--base", metavar="RECIPE_MODEL", help="a shipped recipe, such as illume-plus_r18")
    add("--model", metavar="CONFIG", help="your own MMDetection config, or the name of a stock one")
    add("--attention", action="store_true", help="add SAFM's attention to --model's architecture")
    add("--weights", metavar="FILE", help="start from a checkpoint or a run's folder")
    add("--steps", type=int, metavar="N", help="training steps (default: from the data's size)")
    for domain in ("source", "target"):
        add(
            f"--{domain}-frames",
            choices=FRAMES,
            default="auto",
            help=f"cut large {domain} frames into tiles, or shrink them (default: from the data)",
        )
