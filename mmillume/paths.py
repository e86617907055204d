"""Where the shipped configs and tools are, and how files are written."""

import os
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
