"""The one rule for what a tool may overwrite, move or remove. This imports no torch.

- An input is never touched, even with ``--force``.
- A file that the user names as an output is replaced only with ``--force``, unless the same tool
  wrote it and it only shows other files, as a report does.
- Any other file is moved or removed only if its content says that we wrote it.
"""

import os
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from mmillume.errors import UserError

_HEAD = 4096  # bytes at the start of a file in which its stamp lies
_ONNX_PRODUCER = b"\x12\x08mmillume"  # the second field of an ONNX model


def stamp(tool: str) -> str:
    """The words by which a file says that ``tool`` wrote it. Put them in its first 4 KB."""
    return f"Written by mmillume {tool}."


def written_by(path: str | Path, tool: str | None = None) -> bool:
    """Whether ``path`` bears ``tool``'s stamp, or by default is any file or model of ours."""
    try:
        with open(path, "rb") as file:
            head = file.read(_HEAD)
        if tool is not None:
            return stamp(tool).encode() in head
        if head.startswith(b"PK"):  # a checkpoint, whose pickle is searched and never loaded
            with zipfile.ZipFile(path) as archive:
                pickles = [name for name in archive.namelist() if name.endswith("/data.pkl")]
                return any(b"mmillume_version" in archive.read(name) for name in pickles)
    except (OSError, zipfile.BadZipFile):
        return False
    return _ONNX_PRODUCER in head[:16] or stamp("").removesuffix(".").encode() in head


def check_outputs(
    outputs: Iterable[str | Path],
    inputs: Iterable[str | Path | None] = (),
    force: bool = False,
    refresh: str | None = None,
    stale: Iterable[str | Path] = (),
) -> None:
    """Raise ``UserError`` unless all ``outputs`` may be written. Call it before any long work.

    Args:
        inputs: The files that the tool reads, or that its config names. None is skipped.
        force: The user's ``--force``.
        refresh: A tool whose earlier files are replaced without ``force``.
        stale: Files that the caller will remove, since they would belie the outputs.
    """
    outputs, stale = [Path(path) for path in outputs], [Path(path) for path in stale]
    for folder in {path.parent for path in outputs}:
        check_folder(folder)
    existing = [path for path in (*outputs, *stale) if path.exists()]
    read = {_identity(p) for p in inputs if p and os.path.exists(p)} if existing else set()
    for path in existing:
        if path.is_dir():
            raise UserError(f"{path} is a folder, where a file is to be written.")
        if _identity(path) in read:
            raise UserError(f"{path} is an input, and would be overwritten. Choose another name.")
        if path in stale and not written_by(path):
            raise UserError(
                f"{path} would be taken for part of the output, and mmillume did not write it. "
                "Move it, or choose another name."
            )
    for path in existing:
        if not (force or (refresh and written_by(path, refresh))):
            raise UserError(f"{path} exists. Choose another name, or replace it with --force.")


def check_folder(folder: str | Path) -> None:
    """Refuse an output folder that cannot be made or written."""
    whole = Path(folder).absolute()
    nearest = next(path for path in (whole, *whole.parents) if os.path.lexists(path))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        kind = "a file" if nearest.exists() else "a broken link"
        problem = "read-only" if nearest.is_dir() else kind
        raise UserError(f"Cannot write in {folder}: {nearest} is {problem}. Choose another folder.")


@contextmanager
def lock_folder(folder: str | Path) -> Iterator[None]:
    """Keep other runs out of ``folder``. The system frees the lock, however the process ends."""
    from filelock import FileLock, Timeout

    check_folder(folder)
    Path(folder).mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(Path(folder, ".mmillume.lock")).acquire(timeout=0)
    except Timeout:
        raise UserError(
            f"Another run is using {folder}. Wait for it, or give this one a folder of its own."
        ) from None
    with held:
        yield


def _identity(path: str | Path) -> tuple[int, int]:
    status = os.stat(path)
    return status.st_dev, status.st_ino
