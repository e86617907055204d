"""Running a model over an image, a folder or a video."""

import json
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TextIO

import numpy as np
from tqdm import tqdm

from mmillume.datasets.images import IMAGE_SUFFIXES, find_files, read_header, read_image
from mmillume.datasets.transforms import PrepareImage
from mmillume.errors import UserError
from mmillume.evaluation import Detections
from mmillume.inference.arguments import THRESHOLD, check_folder
from mmillume.inference.drawing import draw_detections, save_picture
from mmillume.inference.predictor import Predictor
from mmillume.inference.results import CocoResults
from mmillume.inference.video import VIDEO_SUFFIXES, Video, write_video
from mmillume.paths import atomic_write


@dataclass
class Outcome:
    """What ``detect`` did. ``failures`` name files whose results are missing or incomplete."""

    images: int = 0
    detections: int = 0
    notes: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)


def detect(
    model: str | Path,
    path: str | Path,
    out: str | Path,
    threshold: float = THRESHOLD,
    min_score: float = 0.0,
    pictures: bool = True,
    ids: str | Path | None = None,
    intensity_range: Sequence[float] | None = None,
    device: str | None = None,
    force: bool = False,
) -> Outcome:
    """Write ``results.json``, ``images.json`` and ``pictures/`` in ``out``.

    ``threshold`` is the least score that is drawn, and ``min_score`` the least that is written.
    """
    path, out, outcome = Path(path).expanduser(), Path(out).expanduser(), Outcome()
    check_folder(out)
    files = _find_inputs(path, outcome.notes)
    drawn = _picture_paths(list(files), out / "pictures") if pictures else {}
    outputs = [out / "results.json", out / "images.json", *drawn.values()]
    _check_outputs(outputs, [*files.values(), Path(model), Path(ids or model)], force)
    predictor = _open_model(Path(model).expanduser(), device)
    if intensity_range is not None:
        predictor.prepare.intensity_range = PrepareImage(
            intensity_range=intensity_range
        ).intensity_range
    results = CocoResults(predictor.classes, min_score, Path(ids) if ids else None)

    with atomic_write(outputs[0]) as partial, partial.open("w") as file:
        file.write("[")
        run = _Run(predictor, results, file, threshold, outcome.notes)
        for name, source in tqdm(files.items(), unit="file", disable=len(files) == 1 or None):
            try:
                (run.video if _is_video(name) else run.image)(name, source, drawn.get(name))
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
    with atomic_write(outputs[1]) as partial:
        partial.write_text(json.dumps(results.index() | {"info": {"failures": outcome.failures}}))
    outcome.images, outcome.detections = len(results.images), results.count
    return outcome


@dataclass
class _Run:
    predictor: Any
    results: CocoResults
    file: TextIO
    threshold: float
    notes: list[str]

    def image(self, name: str, source: Path, picture: Path | None) -> None:
        limits = self.predictor.prepare.intensity_range
        image = read_image(source, limits)
        note = (
            "The model has no intensity range, so each image of more than 8 bits was scaled by its "
            "own. Give --intensity-range to scale them alike."
        )
        if limits is None and note not in self.notes and read_header(source).deep:
            self.notes.append(note)
        found = self._detect(image, file_name=name)
        if picture is not None:
            save_picture(self._draw(image, found), picture)

    def video(self, name: str, source: Path, picture: Path | None) -> None:
        if self.results.ids:
            raise UserError(f"{source} is a video, whose frames have no ids. Leave --ids out.")
        video, number = Video(source), 0
        with ExitStack() as stack:
            add = stack.enter_context(write_video(picture, video.rate)) if picture else None
            frames = tqdm(video, total=video.stated_length, unit="frame", leave=False, disable=None)
            for number, frame in enumerate(frames):
                found = self._detect(frame, file_name=name, frame=number)
                if add is not None:
                    add(np.ascontiguousarray(np.asarray(self._draw(frame, found))[..., ::-1]))
        # Some containers only estimate their length, so this is no failure.
        if number + 1 < 0.98 * video.stated_length:
            self.notes.append(
                f"{source} states {video.stated_length} frames, but only {number + 1} could be "
                "decoded. It may be damaged."
            )

    def _detect(self, image: np.ndarray, **about: Any) -> Detections:
        found = self.predictor(image)
        height, width = image.shape[:2]
        self.results.add(self.file, found, {**about, "width": width, "height": height})
        return found

    def _draw(self, image: np.ndarray, found: Detections) -> Any:
        return draw_detections(image, found, self.predictor.classes, self.threshold)


def _open_model(path: Path, device: str | None) -> Any:
    if path.suffix.lower() != ".onnx":
        return Predictor(path, device=device)
    if device not in (None, "cpu"):
        raise UserError(f"An ONNX model runs on the CPU here. For {device}, give the .pth file.")
    from mmillume.inference.onnx_model import OnnxPredictor

    return OnnxPredictor(path)


def _is_video(name: str) -> bool:
    return name.lower().endswith(VIDEO_SUFFIXES)


def _find_inputs(path: Path, notes: list[str]) -> dict[str, Path]:
    """The files to read, by their names relative to ``path``."""
    if path.is_file():
        return {path.name: path}
    if not path.is_dir():
        raise UserError(f"{path} does not exist. Give an image, a folder or a video.")
    found, suffixes = find_files(path, ("",)), IMAGE_SUFFIXES + VIDEO_SUFFIXES
    names = [name for name in found if name.lower().endswith(suffixes)]
    if not names:
        raise UserError(f"{path} holds no images or videos ({', '.join(suffixes)}).")
    if others := sorted(set(found) - set(names)):
        notes.append(f"Files of other types were left out, such as {others[0]}: {len(others):,}.")
    return {Path(name).as_posix(): path / name for name in names}


def _picture_paths(names: Sequence[str], folder: Path) -> dict[str, Path]:
    """A picture for each file, all different: ``a.jpg`` stays, and ``a.png`` is ``a.png.jpg``."""
    paths, taken = {}, set()
    for name in names:
        suffix = ".mp4" if _is_video(name) else ".jpg"
        picture = name if name.lower().endswith(suffix) else name + suffix
        while picture.casefold() in taken:
            picture += suffix
        taken.add(picture.casefold())
        paths[name] = folder / picture
    return paths


def _check_outputs(outputs: Sequence[Path], inputs: Sequence[Path], force: bool) -> None:
    existing = [path for path in outputs if path.exists()]
    read = {_identity(path) for path in inputs if path.exists()} if existing else set()
    for path in existing:
        if _identity(path) in read:
            raise UserError(f"{path} is an input, and would be overwritten. Choose another --out.")
    if existing and not force:
        raise UserError(f"{existing[0]} exists. Choose another --out, or replace it with --force.")


def _identity(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino
