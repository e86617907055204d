"""Where the shipped configs, the tools and a run's checkpoints are, and how files are written."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mmillume.errors import UserError

_PACKAGE = Path(__file__).resolve().parent
# A wheel keeps them in the package, as mim requires; a checkout keeps them beside it.
_ROOT = _PACKAGE / ".mim" if (_PACKAGE / ".mim").is_dir() else _PACKAGE.parent
CONFIGS = _ROOT / "configs"
TOOLS = _ROOT / "tools"


def find_config(name: str | Path) -> Path:
    """Return ``name`` if it is a file, or else the shipped config with that base name."""
    path = Path(name)
    if path.is_file():
        return path
    for shipped in CONFIGS.rglob("*.py"):
        if str(name) in (shipped.name, shipped.stem):
            return shipped
    raise UserError(f"No config {name}. Give a file, or the name of one in {CONFIGS}.")


def run_checkpoints(folder: str | Path) -> list[Path]:
    """A run's checkpoints, by step."""
    names = (re.fullmatch(r"iter_(\d+)\.pth", path.name) for path in Path(folder).glob("*.pth"))
    return [Path(folder, m[0]) for m in sorted(filter(None, names), key=lambda m: int(m[1]))]


def find_checkpoint(path: str | Path) -> Path:
    """Return ``path``, or for a folder its last checkpoint, or else its ``model.pth``."""
    path = Path(path).expanduser()
    if not path.is_dir():
        return path
    if not (saved := run_checkpoints(path) or list(path.glob("model.pth"))):
        raise UserError(f"{path} holds no iter_N.pth. Give a checkpoint, or a run's work folder.")
    return saved[-1]


@contextmanager
def atomic_write(path: str | Path) -> Iterator[Path]:
    """Yield a temporary path that replaces ``path`` once the block has ended without an error."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
