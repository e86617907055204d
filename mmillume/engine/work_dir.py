"""A run's folder: which of its files are ours, and making room for a new start."""

import os
import re
import tempfile
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path

from mmengine import Config

from mmillume.errors import UserError
from mmillume.outputs import stamp, written_by
from mmillume.paths import atomic_write, run_checkpoints

_TIME = "%Y%m%d_%H%M%S"
_HEADER = f"# {stamp('train')} It has the settings of this folder's latest start.\n"


def new_log_folder(folder: Path) -> Path:
    """Make a folder for one start's logs, named by the time, that sorts after all earlier ones."""
    time = max([datetime.now(), *(datetime.strptime(p.name, _TIME) for p in _log_folders(folder))])
    while True:
        with suppress(FileExistsError):
            (path := folder / time.strftime(_TIME)).mkdir(parents=True)
            return path
        time += timedelta(seconds=1)


def own_checkpoints(folder: Path) -> list[Path]:
    """The folder's checkpoints. Another program's would be overwritten, or taken for ours."""
    for path in (saved := run_checkpoints(folder)):
        if not written_by(path):
            raise UserError(
                f"{path} is damaged, or mmillume did not write it. Move it, or use another "
                "--work-dir."
            )
    return saved


def point_to(checkpoint: Path) -> None:
    """Name ``checkpoint`` in ``last_checkpoint``, unless that file is another program's."""
    pointer = checkpoint.with_name("last_checkpoint")
    if not pointer.exists() or _is_pointer(pointer):
        with atomic_write(pointer) as partial:
            partial.write_bytes(os.fsencode(checkpoint))


def claim(
    log_dir: Path, config: Config, text: str, resumed: Path | None
) -> tuple[Path, Path | None]:
    """Move aside what the new start would overwrite or be mistaken for, and save its config.

    ``text`` is the config to save, and ``resumed`` the checkpoint that the run continues from.
    Returns the file to resume with, and the folder that earlier files went to, if any did.
    """
    folder, text = log_dir.parent, _HEADER + text
    for partial in folder.glob(".iter_*.pth.*.partial"):
        partial.unlink()
    saved, logs = own_checkpoints(folder), [p for p in _log_folders(folder) if p != log_dir]
    copies = _config_copies(folder, logs)
    # The config that was given may be a copy, or inherit from one.
    read = {Path(line).resolve() for line in config.text.splitlines() if _names_file(line)}
    kept = [path for path in copies if path.resolve() in read]
    if resumed is not None and resumed.parent.samefile(folder):
        names = [path.name for path in saved]
        old = saved[names.index(resumed.name) + 1 :] if resumed.name in names else saved
        kept = kept or copies
    else:
        old = [*saved, *logs, *filter(_is_pointer, [folder / "last_checkpoint"])]
    copy = kept[0] if kept else folder / f"{Path(config.filename or 'config').stem}.py"
    while os.path.lexists(copy) and copy not in copies:  # the user's own
        copy = copy.with_stem(f"{copy.stem}_run")
    old += [path for path in copies if path != copy or _read(path) != text or not kept]
    aside = move_aside(old, folder, log_dir.name) if old else None
    if not copy.exists():
        with atomic_write(copy) as partial:
            partial.write_text(text, encoding="utf-8")
    if remaining := run_checkpoints(folder):
        point_to(remaining[-1])
    return copy, aside


def move_aside(paths: list[Path], folder: Path, time: str | None = None) -> Path:
    """Move ``paths``, in order, to a new folder in ``folder/earlier`` that is named by the time."""
    time = time or datetime.now().strftime(_TIME)
    (earlier := folder / "earlier").mkdir(exist_ok=True)
    aside = Path(tempfile.mkdtemp(prefix=f"{time}_", dir=earlier))
    aside.chmod(earlier.stat().st_mode)
    for path in paths:
        path.rename(aside / path.name)
    return aside


def _log_folders(folder: Path) -> list[Path]:
    logs = (path for path in folder.glob("*_*") if re.fullmatch(r"\d{8}_\d{6}", path.name))
    files = ("vis_data/config.py", "*.log")
    return [
        path
        for path in logs
        if any("'UDARunner'" in _read(file) for name in files for file in path.glob(name))
    ]


def _config_copies(folder: Path, logs: list[Path]) -> list[Path]:
    """Earlier releases stamped no copy, but it is the same text as in a start's log folder."""
    logged = {_read(path / "vis_data/config.py") for path in logs} - {""}
    return [p for p in sorted(folder.glob("*.py")) if written_by(p, "train") or _read(p) in logged]


def _is_pointer(path: Path) -> bool:
    target = path.with_name(Path(_read(path).strip()).name or path.name)
    return target in run_checkpoints(path.parent) and written_by(target)


def _names_file(line: str) -> bool:
    """MMEngine starts each file's part of a config's text with its path."""
    return line.endswith(".py") and os.path.isfile(line)


def _read(path: Path) -> str:
    try:
        with path.open(encoding="utf-8", errors="replace") as file:
            return file.read(1 << 20)
    except OSError:
        return ""
