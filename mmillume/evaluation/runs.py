"""What a run's folder holds: its settings, logged scalars, scores and checkpoints."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from mmillume.compat.config_data import parse_config
from mmillume.errors import UserError
from mmillume.paths import run_checkpoints

LOGS = "[0-9]*_[0-9]*/vis_data/scalars.json"  # one for each start or resume
SCORE = re.compile(r"AP|AP50|top1|(AP50|precision|recall)/.*", re.DOTALL)
Curve = dict[int, float]  # by step, in order


class Run:
    """A run's folder. Its files are read at first use, and its config only as data."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)
        self.logs = sorted(self.folder.glob(LOGS))
        self.checkpoints = run_checkpoints(folder)

    @cached_property
    def name(self) -> str:
        """Its config's name."""
        copy = max(self.folder.glob("*.py"), key=os.path.getmtime, default=None)
        return copy.stem if copy else self.folder.resolve().name

    @cached_property
    def config(self) -> dict:
        """The settings of its latest start."""
        return self._settings(-1)

    @cached_property
    def seed(self) -> int | None:
        """A resume keeps the first start's seed, whatever its own config says."""
        return self._settings(0).get("randomness", {}).get("seed")

    @cached_property
    def curves(self) -> dict[str, Curve]:
        """Every scalar that it has logged. A resume replaces all from its first step on."""
        curves: dict[str, Curve] = defaultdict(dict)
        for lines in map(_read_records, self.logs):
            if start := next((line["step"] for line in lines if "loss" in line), None):
                for name, curve in curves.items():
                    curves[name] = {step: value for step, value in curve.items() if step < start}
            for line in lines:
                for name in [name for name in line if name != "step"]:
                    curves[name][line["step"]] = line[name]
        return {name: dict(sorted(curve.items())) for name, curve in curves.items() if curve}

    @property
    def steps(self) -> int:
        """How far it has come."""
        return max([*self.curves.get("loss", ()), *map(step_of, self.checkpoints)], default=0)

    def scores_at(self, step: int) -> dict[str, float]:
        """Its scores at ``step``, in percent."""
        curves = self.curves.items()
        return {name: own[step] for name, own in curves if SCORE.fullmatch(name) and step in own}

    @property
    def last_scored(self) -> int | None:
        """The latest step that has scores."""
        steps = (max(own) for name, own in self.curves.items() if SCORE.fullmatch(name))
        return max(steps, default=None)

    @property
    def scores(self) -> dict[str, float]:
        """Its scores at the schedule's last step, or ``UserError`` if there are none.

        Scores from earlier steps are never used: picking among them would tune on the test set.
        """
        last = self.config.get("train_cfg", {}).get("max_iters")
        if last is None:
            raise UserError(f"{self.folder} is no mmillume run: it has no train_cfg.max_iters.")
        if scores := self.scores_at(last):
            return scores
        remedy = "Finish it with --resume" if self.steps < last else "It needs a val_dataloader"
        raise UserError(
            f"{self.folder} has no final score (step {self.steps:,} of {last:,}). {remedy}."
        )

    def _settings(self, start: int) -> dict:
        if not self.logs:
            raise UserError(f"{self.folder} holds no training log.")
        path = self.logs[start].with_name("config.py")
        try:
            return parse_config(path.read_bytes(), path)
        except OSError as error:
            raise UserError(f"Cannot read the run's config {path}: {error.strerror}.") from None


def find_runs(folders: Iterable[str | Path]) -> list[Run]:
    """Return each run at or under ``folders`` once, without the runs that were replaced."""
    found: dict[Path, Path] = {}
    for folder in folders:
        if not os.path.isdir(folder):
            raise UserError(f"{folder} is not a folder. Give the folders of runs, or their parent.")
        for parent, children, _ in os.walk(folder):
            if any(Path(parent).glob(LOGS)):
                found.setdefault(Path(parent).resolve(), Path(parent))
            children[:] = sorted(child for child in children if child != "earlier")
    return list(map(Run, found.values()))


def final_scores(folder: str | Path) -> dict[str, float] | None:
    """Return a run's scores at its last step, or None if it is unfinished or was not scored."""
    try:
        return Run(folder).scores
    except UserError:
        return None


def step_of(checkpoint: Path) -> int:
    return int(checkpoint.stem.removeprefix("iter_"))


def _read_records(log: Path) -> list[dict]:
    lines = log.read_text(encoding="utf-8").split("\n")[:-1]  # a killed run may leave half a line
    try:
        return [json.loads(line) for line in lines]
    except ValueError as error:
        raise UserError(f"The log {log} is damaged: {error}") from error
