"""What ``detect`` reads, and where in its output folder each result goes."""

import json
import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from mmillume.datasets.files import list_images
from mmillume.datasets.images import IMAGE_SUFFIXES, drawn_folder, find_files
from mmillume.datasets.labels.write import FORMATS, DatasetWriter
from mmillume.datasets.video import VIDEO_SUFFIXES
from mmillume.errors import UserError
from mmillume.outputs import check_outputs

_SUFFIXES = IMAGE_SUFFIXES + VIDEO_SUFFIXES


def is_video(name: str) -> bool:
    return name.lower().endswith(VIDEO_SUFFIXES)


class OutputFolder:
    """``results.json``, ``images.json``, ``pictures/`` and, with a ``format``, a data set."""

    def __init__(self, path: str | Path, format: str | None) -> None:
        if format is not None and format not in FORMATS:
            raise UserError(f"There is no label format {format!r}. Choose {', '.join(FORMATS)}.")
        self.path, self.format = Path(path).expanduser(), format
        self.results, self.index = self.path / "results.json", self.path / "images.json"
        self.pictures = self.path / "pictures"
        self.labels = self.path / FORMATS[format][0] if format else None
        self.data_set: list[str] = []  # its files: at first those that an earlier run listed
        with suppress(OSError, ValueError, LookupError, TypeError):
            self.data_set = list(map(str, json.loads(self.index.read_bytes())["info"]["data_set"]))

    def find_inputs(self, given: Sequence[str | Path], notes: list[str]) -> dict[str, Path]:
        """The files to read, by their names relative to the folder that holds them all."""
        files = [os.path.abspath(file) for file in list_images(given, suffixes=_SUFFIXES)]
        copies = {os.path.abspath(self.path / name) for name in self.data_set}
        files = [file for file in files if file not in copies] or files
        paths = (os.path.abspath(os.path.expanduser(path)) for path in given)
        folders = list(filter(os.path.isdir, paths))
        others = [
            n for f in folders for n in find_files(f, ("",)) if not n.lower().endswith(_SUFFIXES)
        ]
        if others:
            notes.append(
                f"Files of other types were left out, such as {others[0]}: {len(others):,}."
            )
        root = os.path.commonpath([*folders, *map(os.path.dirname, files)])
        return {Path(file).relative_to(root).as_posix(): Path(file) for file in files}

    def picture_paths(self, names: Sequence[str]) -> dict[str, Path]:
        """A picture for each file, all different: a.jpg stays, and a.png is a.png.jpg."""
        paths, taken = {}, set()
        for name in names:
            suffix = ".mp4" if is_video(name) else ".jpg"
            picture = name if name.lower().endswith(suffix) else name + suffix
            while picture.casefold() in taken:
                picture += suffix
            taken.add(picture.casefold())
            paths[name] = self.pictures / picture
        return paths

    def check(
        self, pictures: Sequence[Path], inputs: Sequence[str | Path | None], force: bool
    ) -> None:
        """Refuse to touch an input or a file that ``detect`` did not write, even with ``force``."""
        earlier = self._data_set_files(self.path)
        outputs = [self.results, self.index, *pictures, *(self.path / name for name in earlier)]
        check_outputs(outputs, inputs, force=True)
        foreign = sorted(set(earlier) - set(self.data_set))
        if pictures and not drawn_folder(self.pictures):
            foreign += _files_under(self.path, "pictures")
        if foreign:
            raise UserError(
                f"{self.path / foreign[0]} would be mixed with the results, and `detect` did not "
                "write it. Choose another --out."
            )
        check_outputs(outputs, force=force)

    @contextmanager
    def write_data_set(self, classes: Sequence[str]) -> Iterator[DatasetWriter | None]:
        """Yield a writer, whose files replace the earlier ones if the block ends with no error."""
        if self.format is None:
            yield None
            return
        self.path.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory("", ".", self.path) as folder:
            writer = DatasetWriter(folder, self.format, classes)
            yield writer
            writer.close()
            earlier, new = set(self._data_set_files(self.path)), self._data_set_files(Path(folder))
            for name in earlier.intersection(self.data_set):
                (self.path / name).unlink()
            for name in new:
                (self.path / name).parent.mkdir(parents=True, exist_ok=True)
                Path(folder, name).replace(self.path / name)
            self.data_set = sorted(set(self.data_set) - earlier | set(new))

    def _data_set_files(self, root: Path) -> list[str]:
        names = FORMATS[self.format] if self.format else ()
        return [file for name in names for file in _files_under(root, name)]


def _files_under(root: Path, name: str) -> list[str]:
    """The file ``name`` in ``root``, or the visible files in that folder, relative to ``root``."""
    paths = (root / name, *(root / name).rglob("[!.]*"))
    return [path.relative_to(root).as_posix() for path in paths if path.is_file()]
