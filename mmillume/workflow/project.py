"""The folder that ``adapt`` fills: its configs, and whether a call continues it or starts anew."""

import json
import os
import tempfile
from pathlib import Path
from typing import Any

from mmengine import Config

from mmillume.cli import apply_options
from mmillume.configure.config_source import assignments
from mmillume.configure.new_config import make_config
from mmillume.configure.options import Options
from mmillume.engine.work_dir import move_aside
from mmillume.errors import UserError
from mmillume.outputs import check_folder, stamp, written_by
from mmillume.paths import atomic_write, find_checkpoint
from mmillume.recipe.baseline import NO_ADAPTATION

MODELS = ("adapted", "baseline")
_HEADER = f"# {stamp('adapt')}\n"
_PATHS = ("source", "target", "val", "target_labels")


class Project:
    """``options.json``, a config and a run's folder for each of ``MODELS``, and the results.

    ``changes`` are applied to both configs, by dotted key.
    """

    def __init__(self, folder: Path, changes: dict[str, Any]) -> None:
        self.folder, self.changes, self.record = folder, changes, folder / "options.json"
        self.model, self.report = folder / "model.pth", folder / "report.html"
        self.summary = folder / "summary.json"
        self.results = [self.model, self.model.with_suffix(".onnx"), self.report, self.summary]
        self.runs = [folder / name for name in MODELS]
        self.configs = [run.with_suffix(".py") for run in self.runs]

    def check(self, options: Options, force: bool) -> None:
        """Refuse a folder whose files another program wrote, or a call with other options."""
        check_folder(self.folder)
        begun = written_by(self.record, "adapt")
        files = [self.record, *self.configs, *self.results]
        foreign = [path for path in files if path.exists() and not (begun and written_by(path))]
        foreign += [run for run in self.runs if run.exists() and not begun]
        if foreign:
            raise UserError(
                f"{foreign[0]} is in the way, and `adapt` did not write it. Choose another --out."
            )
        if begun and not force and (other := self._differences(options)):
            raise UserError(
                f"{self.folder} was begun with another {other[0]}. Give the same options to "
                "continue, another --out, or --force to start anew; the old files are then kept."
            )

    def open(self, options: Options) -> list[str]:
        """Write the configs, unless this call continues an earlier one. Returns lines to print."""
        if self.record.exists() and not self._differences(options):
            if all(path.exists() for path in self.configs):
                return [f"Continuing in {self.folder}."]
            aside = []
        else:
            aside = [self.record, *self.configs, *self.runs, *self.results]
        text, lines = make_config(options)
        with tempfile.TemporaryDirectory() as scratch:  # a wrong key must cost no earlier run
            (trial := Path(scratch, "config.py")).write_text(text, "utf-8")
            _check_adapts(apply_options(Config.fromfile(trial), self.changes))
        if old := [path for path in reversed(aside) if path.exists()]:  # the record goes last
            lines.append(f"Moved the earlier files to {move_aside(old, self.folder)}")
        baseline = "# The same, with no teacher and no alignment.\n" + assignments(
            {"_base_": "./adapted.py"} | NO_ADAPTATION
        )
        record = {"about": stamp("adapt")} | _describe(options, self.changes)
        texts = [json.dumps(record, indent=2) + "\n", _HEADER + text, _HEADER + baseline]
        for path, content in zip([self.record, *self.configs], texts):
            with atomic_write(path) as partial:
                partial.write_text(content, "utf-8")
        return lines

    def config(self, name: str) -> Config:
        """The config of one of ``MODELS``, set to go on from its last checkpoint."""
        config = apply_options(Config.fromfile(self.folder / f"{name}.py"), self.changes)
        if name == "baseline":
            config.merge_from_dict(NO_ADAPTATION)  # whatever the changes were
        config.update(work_dir=str(self.folder / name), resume="latest")
        return config

    def current_summary(self) -> dict | None:
        """The summary, if the results are all there and are those of the last checkpoints."""
        if not all(path.exists() for path in (self.model, self.report, self.summary)):
            return None
        trained = max(find_checkpoint(run).stat().st_mtime for run in self.runs)
        current = self.summary.stat().st_mtime >= trained
        return json.loads(self.summary.read_bytes()) if current else None

    def _differences(self, options: Options) -> list[str]:
        earlier, now = json.loads(self.record.read_bytes()), _describe(options, self.changes)
        return [
            key for key in (earlier | now) if key != "about" and earlier.get(key) != now.get(key)
        ]


def _describe(options: Options, changes: dict[str, Any]) -> dict[str, Any]:
    """What was given, by its name on the command line, and the same from any working folder."""
    given = {}
    for name, value in vars(options).items():
        if name.removesuffix("_images") in _PATHS:
            value = [os.path.abspath(os.path.expanduser(path)) for path in value]
        elif name in ("model", "weights") and value and os.path.exists(value):
            value = os.path.abspath(value)
        if value and value != "auto":
            given["--" + name.replace("_", "-")] = value
    return json.loads(json.dumps(given | changes, default=str))


def _check_adapts(config: Config) -> None:
    model = config.model
    judged = (model.get("neck") or {}).get("blocks") or model.get("instance_alignment") is not None
    if config.get("teacher") is None and not (judged and model.get("domain_weight") != 0):
        raise UserError(
            "This recipe does not adapt, so there is nothing to compare. Choose another --base, or "
            "train it with `mmillume new_config` and `mmillume train`."
        )
