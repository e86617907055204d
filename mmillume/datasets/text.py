"""Reading label files and lists, and comparing the names in them."""

import os
import unicodedata
from pathlib import Path

from mmillume.errors import UserError

MAX_JSON_MB = 2000
MAX_TEXT_MB = 50


def fold(name: str) -> str:
    """Spell alike the names that differ only in letter case, spacing or Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", str(name)).casefold().split())


def read_bytes(path: str | Path, limit_mb: int = MAX_TEXT_MB) -> bytes:
    """Read a label file, unless it is over the limit."""
    try:
        with open(path, "rb") as file:
            if os.fstat(file.fileno()).st_size > limit_mb * 10**6:
                raise UserError(f"{path} is over the limit of {limit_mb} MB. Split or shrink it.")
            return file.read()
    except OSError as error:
        raise UserError(f"Cannot read {path} ({error.strerror}). Check the path.") from None


def read_lines(path: str | Path) -> list[str]:
    """Return a text file's lines, stripped. Empty ones stay, so that line numbers hold."""
    try:
        return [line.strip() for line in read_bytes(path).decode("utf-8-sig").splitlines()]
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
