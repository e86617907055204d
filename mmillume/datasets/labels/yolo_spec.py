"""A YOLO data set's description: Ultralytics' ``data.yaml`` or Darknet's ``obj.data``."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath

import yaml

from mmillume.datasets.files import subfolder
from mmillume.datasets.text import fold, read_bytes, read_lines
from mmillume.errors import UserError

SPEC_SUFFIXES = (".yaml", ".yml", ".data")
SPEC_FILES = ("data.yaml", "dataset.yaml", "data.yml", "obj.data")
NAME_FILES = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")
_SPLITS = {"train": "train", "training": "train", "test": "test", "default": "default"}
_SPLITS |= dict.fromkeys(("val", "valid", "validation"), "val")


def read_spec(path: Path) -> dict:
    """Return a file's settings, with its keys in lower case and every value as text."""
    if path.suffix.lower() == ".data":
        pairs = (line.partition("=") for line in read_lines(path) if line[:1] != "#")
        return {fold(key): value.split(" #")[0].strip() for key, _, value in pairs}
    try:
        # Every value stays text, so that a class called "no" or "007" keeps its name.
        spec = yaml.load(read_bytes(path), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        problem = " ".join(str(error).split())
        raise UserError(f"{path} is not valid YAML. Correct it: {problem}") from None
    return {fold(key): value for key, value in spec.items()} if isinstance(spec, dict) else {}


def names_near(label_files: Iterable[str | None]) -> tuple[dict[int, str], dict]:
    """Return the class names and the settings that lie in or just above the files' folders."""
    folders = sorted({os.path.dirname(file) for file in label_files if file})
    specs = {path: spec for spec, path in map(_spec_near, folders)}
    (first, spec), *others = specs.items()
    names = class_names(spec, first)
    for path, other in others:
        if class_names(other, path) != names:
            raise UserError(
                f"{first} and {path} number the classes differently. "
                "Give each folder as a label set of its own."
            )
    return names, spec


def _spec_near(folder: str) -> tuple[dict, Path]:
    whole = Path(os.path.abspath(folder))
    for parent in (whole, *whole.parents[:2]):
        for name in (*SPEC_FILES, *NAME_FILES):
            if os.path.isfile(path := parent / name):
                return read_spec(path) if name in SPEC_FILES else dict(names=name), path
    raise UserError(
        f"{folder} holds YOLO labels, which give no class names. Put a classes.txt in or beside "
        "it, with one name a line."
    )


def class_names(spec: dict, path: Path) -> dict[int, str]:
    names = spec.get("names")
    if isinstance(names, str) and names and os.path.isfile(file := find_entry(names, spec, path)):
        names = list(filter(None, read_lines(file)))
    if isinstance(names, list):
        names = {str(number): name for number, name in enumerate(names)}
    if not isinstance(names, dict) or not all(
        number.isdecimal() and isinstance(name, str) for number, name in names.items()
    ):
        darknet = path.suffix.lower() == ".data"
        line = "names = obj.names`, and that file" if darknet else "names: [cat, dog]`"
        raise UserError(f"{path} does not name its classes. It needs a line like `{line}.")
    for key in ("nc", "classes"):
        if str(spec.get(key)).isdecimal() and int(spec[key]) > len(names):
            raise UserError(f"{path} counts {spec[key]} classes, but names {len(names)}. Name all.")
    return dict(sorted((int(number), name) for number, name in names.items()))


def split_entries(spec: dict, path: Path, split: str) -> list[str]:
    """Return a split's folders, lists or images. A file's only split serves for any purpose."""
    splits = {_SPLITS[k]: v for k, v in spec.items() if k in _SPLITS and v not in ("", "null", [])}
    entries = splits.get(_SPLITS.get(fold(split), "")) or spec.get(fold(split))
    if not entries and len(splits) == 1 and split in ("train", "val"):
        [entries] = splits.values()
    entries = entries if isinstance(entries, list) else [entries]
    if not all(entry and isinstance(entry, str) for entry in entries):
        raise UserError(f"{path} has no {split} split. Add a line like `{split}: images/{split}`.")
    return entries


def find_entry(entry: str, spec: dict, path: Path) -> Path:
    """Return the place that an entry means, or where it should be if there is none.

    Roboflow starts each entry with "../", Darknet with "data/", and ``path`` or the entry itself
    often names another machine's folder. What the file's own folder holds comes first.
    """
    entry, stated = entry.replace("\\", "/"), str(spec.get("path", "")).replace("\\", "/")
    own, inner = path.parent, re.sub(r"^(\.\./)+", "", entry)
    first, second = own / stated / inner, own / inner
    outside = not Path(os.path.abspath(first)).is_relative_to(os.path.abspath(own))
    if outside and all(map(os.path.exists, (first, second))) and not first.samefile(second):
        raise UserError(
            f"{path}: {entry} is both under `path`, as {first}, and beside this file. "
            "Remove the `path` line to read the one here, or give the other's whole path."
        )
    written = [first, second, own / stated / entry, own / entry]
    roots = [own / tail for tail in _tails(stated)] + [own]
    moved = (_any_case(root, tail) for tail in _tails(entry) for root in roots)
    return next(filter(os.path.exists, written), None) or next(filter(None, moved), second)


def _tails(path: str) -> Iterator[str]:
    """Yield a path with ever fewer of its first folders, but never without its split's name."""
    parts = [part for part in PurePosixPath(path).parts if part.strip("/") not in ("", "..")]
    for start, part in enumerate(parts):
        yield "/".join(parts[start:])
        if fold(part) in _SPLITS:
            break


def _any_case(root: Path, tail: str) -> Path | None:
    if os.path.exists(root / tail):
        return root / tail
    place: Path | None = root
    for part in tail.split("/"):
        place = place and subfolder(place, [fold(part)])
    return place
