"""Command-line arguments that analyze, report, export and detect share. This imports no torch."""

import argparse
from collections.abc import Iterable, Sequence

THRESHOLD = 0.5  # the score from which a detection is drawn, by default
TILING = {"auto": None, "on": True, "off": False}


def add_threshold(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--threshold", type=score, default=THRESHOLD, help=f"the least score drawn ({THRESHOLD})"
    )


def add_sampling(parser: argparse.ArgumentParser, images: int, per_class: int) -> None:
    """Add the fields of ``features.Sampling``, and ``--examples``."""
    parser.add_argument(
        "--images", type=count, default=images, help=f"images measured of each domain ({images})"
    )
    parser.add_argument(
        "--per-class",
        type=count,
        default=per_class,
        help=f"objects measured of each class and domain ({per_class})",
    )
    parser.add_argument("--examples", type=count, default=3, help="images shown of each domain (3)")
    add_threshold(parser)
    parser.add_argument("--seed", type=seed, default=0, help="chooses the images and objects (0)")


def add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", help="cpu, cuda or cuda:N (a GPU if there is one)")


def describe_thresholds(classes: Sequence[str], thresholds: Iterable[float]) -> str:
    """The first few classes with their thresholds, for one line of output."""
    pairs = [f"{name} {value:.2f}" for name, value in zip(classes, thresholds)]
    return ", ".join(pairs[:8]) + (f" and {len(pairs) - 8} more" if len(pairs) > 8 else "")


def score(text: str) -> float:
    if not 0 <= float(text) <= 1:
        raise argparse.ArgumentTypeError(f"a score is between 0 and 1, not {text}")
    return float(text)


def tile(text: str) -> bool | float | None:
    if text not in TILING and not 0 < float(text) <= 8:
        raise argparse.ArgumentTypeError(f"a scale is above 0 and at most 8, not {text}")
    return TILING[text] if text in TILING else float(text)


def count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be 1 or more, not {text}")
    return int(text)


def seed(text: str) -> int:
    return int(text) % 2**32
