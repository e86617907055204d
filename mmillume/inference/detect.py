"""Running a model over images and videos, into an output folder."""

import json
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TextIO

import numpy as np
from tqdm import tqdm

from mmillume.datasets.images import mark_drawn, read_header, read_image
from mmillume.datasets.labels.write import DatasetWriter
from mmillume.datasets.resize import Resize
from mmillume.datasets.video import Video
from mmillume.errors import UserError
from mmillume.inference.arguments import describe_thresholds
from mmillume.inference.folder import OutputFolder, is_video
from mmillume.inference.model import Model, Result, load
from mmillume.inference.results import CocoResults
from mmillume.inference.scale import tile_scales
from mmillume.inference.video import write_video
from mmillume.paths import atomic_write

_NO_RANGE = (
    "The model has no intensity range, so each image of more than 8 bits was scaled by its own. "
    "Give --intensity-range to scale them alike."
)


@dataclass
class Outcome:
    """What ``detect`` did. ``failures`` name files whose results are missing or incomplete."""

    images: int = 0
    detections: int = 0  # in results.json
    objects: int = 0  # those that reach their class's threshold
    thresholds: str = ""
    data_set: Path | None = None
    notes: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)


def detect(
    model: str | Path,
    path: str | Path | Sequence[str | Path],
    out: str | Path,
    min_score: float = 0.0,
    pictures: bool = True,
    format: str | None = None,
    ids: str | Path | None = None,
    intensity_range: Sequence[float] | None = None,
    force: bool = False,
    **options: Any,
) -> Outcome:
    """Detect in files, folders, globs and list files, and fill the ``OutputFolder`` ``out``.

    ``options`` are ``load``'s. Its thresholds apply to the pictures and the data set, and
    ``min_score`` to ``results.json``, whose low scores are there to be scored.
    """
    folder, outcome = OutputFolder(out, format), Outcome()
    given = [path] if isinstance(path, str | Path) else list(path)
    files = folder.find_inputs(given, outcome.notes)
    drawn = folder.picture_paths(list(files)) if pictures else {}
    folder.check(list(drawn.values()), [*given, *files.values(), model, ids], force)
    loaded = load(model, **options)
    if intensity_range is not None:
        limits = Resize(intensity_range=intensity_range).intensity_range
        loaded.detector.prepare.intensity_range = limits
    results = CocoResults(loaded.thresholds, min_score, Path(ids) if ids else None)

    with (
        atomic_write(folder.results) as partial,
        partial.open("w") as file,
        folder.write_data_set(loaded.classes) as data_set,
    ):
        if drawn:
            mark_drawn(folder.pictures)
        file.write("[")
        run = _Run(loaded, results, file, data_set, outcome)
        for name, source in tqdm(files.items(), unit="file", disable=len(files) == 1 or None):
            try:
                (run.video if is_video(name) else run.image)(name, source, drawn.get(name))
            except UserError as error:
                outcome.failures.append(str(error))
            except Exception as error:  # out of memory on one huge image, say
                outcome.failures.append(f"{source}: {type(error).__name__}: {error}")
            except KeyboardInterrupt:
                outcome.failures.append(f"Interrupted at {source}; later files were not read.")
                break
        file.write("\n]\n")
        if not results.images:
            raise UserError("\n".join(outcome.failures[:10]))
    info = {"failures": outcome.failures, "data_set": folder.data_set}
    with atomic_write(folder.index) as partial:
        partial.write_text(json.dumps(results.index() | {"info": info}))
    outcome.images, outcome.detections = len(results.images), results.count
    outcome.thresholds = describe_thresholds(loaded.classes, loaded.thresholds.values())
    outcome.data_set = folder.labels
    outcome.notes += [_describe_choice(*choice) for choice in run.large.items()]
    return outcome


@dataclass
class _Run:
    model: Model
    results: CocoResults
    file: TextIO
    data_set: DatasetWriter | None
    outcome: Outcome
    large: Counter = field(default_factory=Counter)  # frames, by the scale chosen for them

    def image(self, name: str, source: Path, picture: Path | None) -> None:
        limits, notes = self.model.detector.prepare.intensity_range, self.outcome.notes
        image = read_image(source, limits)
        if limits is None and _NO_RANGE not in notes and read_header(source).deep:
            notes.append(_NO_RANGE)
        result = self._detect(image, file_name=name)
        if self.data_set is not None:
            self.data_set.add(name, source, result.boxes, result.labels, result.scores)
        if picture is not None:
            result.save(picture)

    def video(self, name: str, source: Path, picture: Path | None) -> None:
        if self.results.ids:
            raise UserError(f"{source} is a video, whose frames have no ids. Leave --ids out.")
        video, number = Video(source), 0
        with ExitStack() as stack:
            add = stack.enter_context(write_video(picture, video.rate)) if picture else None
            frames = tqdm(video, total=video.stated_length, unit="frame", leave=False, disable=None)
            for number, frame in enumerate(frames):
                result = self._detect(frame, file_name=name, frame=number)
                if self.data_set is not None:
                    found = result.boxes, result.labels, result.scores
                    self.data_set.add(f"{name}_{number:06}", frame, *found)
                if add is not None:
                    add(np.ascontiguousarray(np.asarray(result.draw())[..., ::-1]))
        # Some containers only estimate their length, so this is no failure.
        if number + 1 < 0.98 * video.stated_length:
            self.outcome.notes.append(
                f"{source} states {video.stated_length} frames, but only {number + 1} could be "
                "decoded. It may be damaged."
            )

    def _detect(self, image: np.ndarray, **about: Any) -> Result:
        found, tile = self.model.find_all(image)
        height, width = image.shape[:2]
        self.results.add(self.file, found, dict(about, width=width, height=height, tile=tile))
        if self.model.tile is None and (tile or tile_scales(self.model.detector, (width, height))):
            self.large[tile] += 1
        result = self.model.keep(image, found, tile)
        self.outcome.objects += len(result)
        return result


def _describe_choice(tile: float | None, frames: int) -> str:
    if tile is None:
        return (
            f"Large frames that were shrunk, as windows showed no more objects: {frames:,}. "
            "--tile on cuts them up."
        )
    return (
        f"Large frames that were cut into windows, at {tile:.3g} times their size: {frames:,}. "
        "--tile off shrinks them."
    )
