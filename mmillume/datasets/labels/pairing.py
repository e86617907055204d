"""Pairing labels with their images, for every format."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from mmillume.datasets.files import list_images, subfolder
from mmillume.datasets.images import IMAGE_SUFFIXES, find_files, refuse_drawn
from mmillume.datasets.labels.table import Labels, many
from mmillume.datasets.locate import IMAGE_FOLDERS, LABEL_FOLDERS, Lost, locate, require_all
from mmillume.datasets.text import fold
from mmillume.errors import UserError


class Images(NamedTuple):
    """The images that labels may describe: those under ``root``, or only the ``chosen`` ones."""

    root: str
    chosen: list[str] | None = None

    @classmethod
    def open(cls, spec: str | Path | Sequence[str]) -> "Images":
        """Take a folder, or else a glob, a list file or files, which choose among the labels."""
        if isinstance(spec, str | Path) and os.path.isdir(folder := os.path.expanduser(spec)):
            refuse_drawn(folder)
            return cls(folder)
        chosen = [os.path.abspath(file) for file in list_images(spec)]
        return cls(common_folder(chosen), chosen)

    def every(self) -> list[str]:
        files = self.chosen or [os.path.join(self.root, file) for file in find_files(self.root)]
        return [os.path.normpath(file) for file in files]

    def locate(self, stated: Sequence[str]) -> list[str | Lost]:
        return locate(stated, self.root, self.chosen)

    def require(
        self, found: Sequence[str | Lost], stated: Sequence[str], where: str | Path
    ) -> dict[int, str]:
        """Return the images by their row. Only an image that was not chosen may be absent."""
        rows = [row for row, file in enumerate(found) if not (self.chosen and is_absent(file))]
        rows = rows or list(range(len(found)))
        remedy = "Give the folder that holds these images, or remove their labels."
        files = require_all([found[r] for r in rows], [stated[r] for r in rows], where, remedy)
        return dict(zip(rows, files))

    def count_unlabelled(self, labels: Labels) -> None:
        """Count the images that ``labels`` lack. That many chosen ones are lacking is a doubt."""
        every = self.every()
        bare = sorted(set(every) - set(labels.paths))
        labels.counts["images with no labels, left out"] = len(bare)
        if self.chosen and many(len(bare), len(every), 0.5):
            labels.doubts.append(
                f"{len(bare):,} of the {len(every):,} given images are not in these labels, "
                f"such as {bare[0]}. Check that the two belong together."
            )

    def names_for(self, label_files: Sequence[str]) -> list[str]:
        """Return the paths, less the suffix, that label files of one an image stand for."""
        top = Path(common_folder(label_files))
        own = next((part for part in reversed(top.parts) if fold(part) not in LABEL_FOLDERS), "")
        prefix = f"{own}/" if subfolder(self.root, [fold(own)]) else ""
        return [prefix + os.path.splitext(os.path.relpath(file, top))[0] for file in label_files]


def is_absent(found: str | Lost) -> bool:
    return isinstance(found, Lost) and found.absent


def common_folder(files: Sequence[str]) -> str:
    return os.path.commonpath(
        [os.path.abspath(parent) for parent in set(map(os.path.dirname, files))]
    )


def images_near(folder: str | Path, where: str | Path) -> Images:
    """Return the images in the usual place for a folder of labels: in its twin, or in itself."""
    for place in (*_twins(folder, LABEL_FOLDERS, IMAGE_FOLDERS), folder):
        if find_files(place):
            return Images(str(place))
    raise no_images(where)


def no_images(where: str | Path) -> UserError:
    return UserError(f"{where} needs its images' folder: img_dir, --source-images or --val-images.")


def label_files(images: Sequence[str], suffix: str) -> tuple[list[str | None], list[str]]:
    """Return each image's own label file, and the files there that belong to no image.

    The labels of ``images/a.jpg`` are in ``labels/`` or ``Annotations/``, or beside it.
    """
    by_folder = defaultdict(set)
    for image in map(os.path.abspath, images):
        by_folder[os.path.dirname(image)].add(image)
    owned: dict[str, str] = {}
    orphans = []
    for folder, given in by_folder.items():
        among = sorted(given.union(_files_in(folder, IMAGE_SUFFIXES)))
        inner = subfolder(folder, LABEL_FOLDERS)
        for place in filter(None, (*_twins(folder, IMAGE_FOLDERS, LABEL_FOLDERS), folder, inner)):
            files = _files_in(place, (suffix,))
            for file, found in zip(files, locate([Path(f).stem for f in files], folder, among)):
                if isinstance(found, str):
                    owned.setdefault(found, file)
                elif found.absent:
                    orphans.append(file)
                else:
                    raise UserError(f"{file} {found.why}. Give each image a name of its own.")
    return [owned.get(os.path.abspath(image)) for image in images], orphans


def _twins(folder: str | Path, old: Sequence[str], new: Sequence[str]) -> Iterator[Path]:
    """Yield the folders whose path has a ``new`` name in place of the last ``old`` one."""
    parts = Path(os.path.abspath(folder)).parts
    for at in [at for at, part in enumerate(parts) if fold(part) in old][-1:]:
        for name in new:
            twin: Path | None = Path(*parts[:at])
            for part in (name, *parts[at + 1 :]):
                if twin is not None:
                    twin = twin / part if (twin / part).is_dir() else subfolder(twin, [fold(part)])
            if twin is not None:
                yield twin


def _files_in(folder: str | Path, suffixes: tuple[str, ...]) -> list[str]:
    names = sorted(os.listdir(folder)) if os.path.isdir(folder) else []
    return [os.path.join(folder, n) for n in names if n[0] != "." and n.lower().endswith(suffixes)]
