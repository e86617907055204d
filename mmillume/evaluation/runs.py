"""Finding finished runs, and reading their scores at the last step."""

import json
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from mmengine import Config

from mmillume.errors import UserError

LOGS = "[0-9]*_[0-9]*/vis_data/scalars.json"  # one for each start or resume
SCORE = re.compile(r"AP|AP50|AP50/.*|top1")


class Run(NamedTuple):
    """A finished run. ``name`` is its config's, and ``scores`` are in percent."""

    folder: Path
    name: str
    config: Config
    seed: int | None
    scores: dict[str, float]


def find_runs(folders: Iterable[str | Path]) -> list[Path]:
    """Return each run folder at or under ``folders`` once, without the runs that were replaced."""
    found: dict[Path, Path] = {}
    for folder in folders:
        if not os.path.isdir(folder):
            raise UserError(f"{folder} is not a folder. Give the folders of runs, or their parent.")
        for parent, children, _ in os.walk(folder):
            if any(Path(parent).glob(LOGS)):
                found.setdefault(Path(parent).resolve(), Path(parent))
            children[:] = sorted(child for child in children if child != "earlier")
    return list(found.values())


def read_run(folder: str | Path) -> Run:
    """Read a run, or raise ``UserError`` if it has no score at its last step.

    Scores from earlier steps are never used: picking among them would tune on the test set.
    """
    folder = Path(folder)
    logs = sorted(folder.glob(LOGS))
    if not logs:
        raise UserError(f"{folder} holds no training log.")
    config = _read_config(logs[-1])
    steps = config.train_cfg.max_iters
    records = read_records(logs[-1])
    last = [record for record in records if record.get("step") == steps]
    scores = {k: v for record in last for k, v in record.items() if SCORE.fullmatch(k)}
    if not scores:
        reached = max((record.get("step", 0) for record in records), default=0)
        remedy = "Finish it with --resume" if reached < steps else "It needs a val_dataloader"
        raise UserError(f"{folder} has no final score (step {reached:,} of {steps:,}). {remedy}.")
    # A resume keeps the first start's seed, whatever its own config says.
    first = config if len(logs) == 1 else _read_config(logs[0])
    copy = max(folder.glob("*.py"), key=os.path.getmtime, default=None)
    name = copy.stem if copy else folder.resolve().name
    return Run(folder, name, config, first.get("randomness", {}).get("seed"), scores)


def final_scores(folder: str | Path) -> dict[str, float] | None:
    """Return a run's scores at its last step, or None if it is unfinished or was not scored."""
    try:
        return read_run(folder).scores
    except UserError:
        return None


def _read_config(log: Path) -> Config:
    path = log.with_name("config.py")
    try:
        return Config.fromfile(path, import_custom_modules=False)
    except (OSError, SyntaxError) as error:
        raise UserError(f"Cannot read the run's config {path}: {error}") from error


def read_records(log: Path) -> list[dict]:
    """Return the scalars of one of a run's ``LOGS``, as a dict for each line."""
    lines = log.read_text(encoding="utf-8").split("\n")[:-1]  # a killed run may leave half a line
    try:
        return [json.loads(line) for line in lines]
    except ValueError as error:
        raise UserError(f"The log {log} is damaged: {error}") from error
