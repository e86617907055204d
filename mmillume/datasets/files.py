"""Expanding what a user gives for images: a folder, a glob, a list file or one file."""

import glob
import os
import re
from collections.abc import Sequence
from pathlib import Path

from mmillume.datasets.images import IMAGE_SUFFIXES, drawn_folder, find_files, refuse_drawn
from mmillume.datasets.locate import IMAGE_FOLDERS, Lost, locate, require_all
from mmillume.datasets.text import fold, read_lines
from mmillume.errors import UserError

LIST_SUFFIXES = (".txt", ".lst", ".list")


def list_images(
    spec: str | Path | Sequence[str | Path],
    root: str | Path | None = None,
    suffixes: tuple[str, ...] = IMAGE_SUFFIXES,
) -> list[str]:
    """Return the files that one or several folders, globs, list files or files stand for.

    Each file comes once. ``root`` is the folder that a list's lines are relative to.
    """
    files: dict[str, str] = {}
    for given in [spec] if isinstance(spec, str | Path) else spec:
        found: list[str] = []
        for path in expand(given):
            named = path == os.path.expanduser(given)  # not through a glob
            if os.path.isdir(path):
                if named or not drawn_folder(path):
                    found += (os.path.join(path, file) for file in find_files(path, suffixes))
            elif named and (root is not None or path.lower().endswith(LIST_SUFFIXES)):
                found += read_list(path, [root] if root else [], suffixes)
            elif named or path.lower().endswith(suffixes):
                found.append(path)
        drawn = {parent for parent in set(map(os.path.dirname, found)) if drawn_folder(parent)}
        kept = [file for file in found if os.path.dirname(file) not in drawn]
        if found and not kept:
            refuse_drawn(os.path.dirname(found[0]))
        if not kept:
            raise UserError(f"{given} holds no images. Give {', '.join(suffixes)} files.")
        for file in kept:
            files.setdefault(os.path.abspath(file), file)
    return list(files.values())


def expand(pattern: str | Path) -> list[str]:
    """Return a path that exists, or else the sorted matches of a glob. ``**`` spans folders."""
    path = os.path.expanduser(pattern)
    if os.path.exists(path):
        return [path]
    if not re.search(r"[*?[]", path):
        raise UserError(f"{path} does not exist. Check the path.")
    # Brackets in the name of a folder that exists are no pattern.
    start = next(parent for parent in Path(path).parents if os.path.isdir(parent))
    matches = glob.glob(str(Path(path).relative_to(start)), root_dir=start, recursive=True)
    if not matches:
        raise UserError(f"No file matches {path}. Check the pattern.")
    return sorted(str(start / match) for match in matches if "__MACOSX" not in match)


def read_list(
    file: str | Path, roots: Sequence[str | Path] = (), suffixes: tuple[str, ...] = IMAGE_SUFFIXES
) -> list[str]:
    """Return the files that a list names, from the first of ``roots`` that has any of them.

    By default they are looked for in the list's own folder, or in a VOC set's ``JPEGImages``.
    """
    lines, voc = list_entries(file), voc_root(file)
    if not lines:
        return []
    if not roots:
        own = (subfolder(voc, IMAGE_FOLDERS) or voc) if voc else Path(file).parent
        above = Path(os.path.abspath(file)).parent.parent, Path.cwd()
        roots = [own, *(folder for folder in above if os.path.isfile(folder / lines[0]))]
    attempts = []
    for root in roots:
        attempts.append(locate(lines, root, suffixes=suffixes, keep_absolute=True))
        if not all(isinstance(found, Lost) and found.absent for found in attempts[-1]):
            attempts.reverse()
            break
    return require_all(attempts[0], lines, file, "Restore the file, or correct the list.")


def list_entries(file: str | Path) -> list[str]:
    """Return a list file's paths, each once."""
    lines = [line.strip('"').replace("\\", "/") for line in read_lines(file) if line[:2] != "# "]
    if voc_root(file) and all(re.search(r"\s(-1|0|1)$", line) for line in lines if line):
        # A class's list marks each image: -1 for one without that class.
        lines = [re.sub(r"\s+[01]$", "", line) for line in lines if not re.search(r"\s-1$", line)]
    return list(dict.fromkeys(filter(None, lines)))


def voc_root(file: str | Path) -> Path | None:
    """Return the folder whose ``ImageSets`` holds this list, if there is one."""
    parents = Path(os.path.abspath(file)).parents[:2]
    return next((parent.parent for parent in parents if fold(parent.name) == "imagesets"), None)


def subfolder(folder: str | Path, names: Sequence[str]) -> Path | None:
    """Return the folder in ``folder`` that has the earliest of ``names``, in any letter case."""
    entries = sorted(os.listdir(folder), reverse=True) if os.path.isdir(folder) else []
    found = (Path(folder, entry) for name in names for entry in entries if fold(entry) == name)
    return next(filter(os.path.isdir, found), None)
