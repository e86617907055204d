"""The one rule by which a path in a label file or a list finds its image on this disk.

A path that leads to a file in the images' folder is taken as it is. For any other, the files of
its name are ranked by how many of their last folders agree with it. The best must stand alone,
and its folder must not be at odds with the path's.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import takewhile
from operator import eq
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from mmillume.datasets.images import IMAGE_SUFFIXES, find_files
from mmillume.datasets.text import fold
from mmillume.errors import UserError

IMAGE_FOLDERS = ("images", "jpegimages", "imgs", "image", "img")
LABEL_FOLDERS = ("labels", "annotations", "label", "annotation", "xml", "xmls")
# Such names say what kind of file a folder holds, and nothing of which ones.
_UNTELLING = {*IMAGE_FOLDERS, *LABEL_FOLDERS, "", ".", ".."}
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}(-|__)")  # Label Studio puts it before a file's name
_ELSEWHERE = re.compile(r"/|\.\./|[A-Za-z][\w+.-]*:/")  # absolute, upwards, a drive or a URL

Folders = tuple[str, ...]
Rank = tuple[float, ...]
_EXACT: Rank = (float("inf"),)


class Lost(NamedTuple):
    """Why a path has no image. ``absent`` is False if it has too many."""

    why: str
    absent: bool = True


def locate(
    stated: Sequence[str],
    root: str | Path,
    among: Sequence[str] | None = None,
    suffixes: tuple[str, ...] = IMAGE_SUFFIXES,
    keep_absolute: bool = False,
) -> list[str | Lost]:
    """Return the file for each path, whose suffix may be left out. No two paths share a file.

    Args:
        among: The only files to choose from, all under ``root``. By default, any there.
        keep_absolute: Take an absolute path that exists, even if ``root`` has a copy of the file.
    """
    paths = [path.replace("\\", "/") for path in stated]
    allowed = None if among is None else {os.path.abspath(file) for file in among}
    inside = os.path.join(os.path.abspath(root), "")

    def on_disk(path: str) -> str | None:
        file = os.path.normpath(os.path.join(root, path))
        found = os.path.isfile(file) if allowed is None else os.path.abspath(file) in allowed
        return file if found else None

    found: dict[str, str | Lost] = {}
    claims: dict[str, list[tuple[Rank, str]]] = defaultdict(list)
    index = None
    for path in dict.fromkeys(paths):
        # Roboflow puts "../" before paths in its own folder, where a neighbour may answer to it.
        file, rank = on_disk(re.sub(r"^(\.\./)+", "", path)) or on_disk(path), _EXACT
        if not file or (os.path.isabs(path) and not (keep_absolute or file.startswith(inside))):
            index = index or _Index(root, among, suffixes, paths)
            match = index.search(path)
            if not isinstance(match, Lost):
                file, rank = match
            elif not file:
                found[path] = match
                continue
        claims[file].append((rank, path))
    for file, rivals in claims.items():
        rivals.sort(reverse=True)
        found[rivals[0][1]] = file
        for rank, path in rivals[1:]:
            why = f"would share {file} with {rivals[0][1]}"
            found[path] = on_disk(path) or Lost(why, absent=rank < rivals[0][0])
    return [found[path] for path in paths]


def require_all(
    found: Sequence[str | Lost], stated: Sequence[str], where: str | Path, remedy: str
) -> list[str]:
    """Return the files that ``locate`` found, or raise an error about the first that it did not."""
    lost = [(path, file) for path, file in zip(stated, found) if isinstance(file, Lost)]
    if lost:
        raise UserError(
            f"{where}: {lost[0][0]} {lost[0][1].why} (not found: {len(lost):,} of "
            f"{len(found):,}). {remedy}"
        )
    return [file for file in found if isinstance(file, str)]


class _Index:
    """The files under a folder by name, and the folders that they and the stated paths lie in."""

    def __init__(
        self,
        root: str | Path,
        among: Sequence[str] | None,
        suffixes: tuple[str, ...],
        stated: Iterable[str],
    ) -> None:
        if among is None:
            among = [os.path.join(root, file) for file in find_files(root, suffixes)]
        self.root, self.suffixes = root, suffixes
        self.root_depth = len(_folders(os.path.abspath(root)))
        self.by_stem = defaultdict(list)
        for file in among:
            self.by_stem[fold(Path(file).stem)].append(os.path.normpath(file))
        parents = {os.path.dirname(file) for files in self.by_stem.values() for file in files}
        self.folders = {parent: _folders(os.path.abspath(parent)) for parent in parents}
        self.disk_tails = _tails(self.folders.values())
        self.stated_tails = _tails(map(_folders, {path.rpartition("/")[0] for path in stated}))

    def search(self, path: str) -> tuple[str, Rank] | Lost:
        """Return the one file that ``path`` means, and how well it fits."""
        url = unquote(re.sub(r"\?.*", "", path.replace("?d=", ""))).replace("\\", "/")
        folder, slash, name = url.rpartition("/")
        for spelling in (path, url, folder + slash + _UPLOAD_PREFIX.sub("", name)):
            folder, _, name = spelling.rpartition("/")
            known = name.lower().endswith(self.suffixes)
            stem, suffix = os.path.splitext(name) if known else (name, "")
            if namesakes := self.by_stem.get(fold(stem)):
                break
        else:
            return Lost(f"is missing from {self.root}")

        ranked, folders = [], _folders(folder)
        for file in namesakes:
            fit = self._fit(folders, self.folders[os.path.dirname(file)], path)
            if fit is not None:
                own_stem, own_suffix = os.path.splitext(os.path.basename(file))
                alike = own_suffix.lower() == suffix.lower(), own_stem == stem, own_suffix == suffix
                ranked.append(((*fit, *alike), file))
        if not ranked:
            return Lost(f"is missing from {self.root}, where {namesakes[0]} is in another folder")
        ranked.sort(reverse=True)
        if len(ranked) > 1 and ranked[0][0] == ranked[1][0]:
            return Lost(f"fits both {ranked[1][1]} and {ranked[0][1]}", absent=False)
        return ranked[0][1], ranked[0][0]

    def _fit(self, stated: Folders, actual: Folders, path: str) -> Rank | None:
        """Return how many last folders agree, and whether that is all of those under the root.

        Return None if the next two folders are different places, not two names for one.
        """
        shared = sum(takewhile(bool, map(eq, reversed(stated), reversed(actual))))
        whole = shared >= len(actual) - self.root_depth
        if shared < min(len(stated), len(actual)):
            theirs, ours = stated[-shared - 1 :], actual[-shared - 1 :]
            if theirs in self.disk_tails or ours in self.stated_tails:
                return None
            siblings = re.sub(r"\d", "", theirs[0]) == re.sub(r"\d", "", ours[0])
            if not whole and (siblings or not _ELSEWHERE.match(path)):
                return None
        return shared, whole


def _folders(path: str) -> Folders:
    names = map(fold, path.replace(os.sep, "/").split("/"))
    return tuple(name for name in names if name not in _UNTELLING)


def _tails(paths: Iterable[Folders]) -> set[Folders]:
    return {folders[start:] for folders in paths for start in range(len(folders))}
