"""What the labelled and the unlabelled dataset share: image files and a pipeline."""

import copy
import os
from collections.abc import Callable, Sequence

import cv2
import numpy as np
from mmcv.transforms import LoadImageFromFile
from mmdet.registry import TRANSFORMS
from torch.utils.data import Dataset

from mmillume.datasets.cache import ImageCache
from mmillume.datasets.crops import choose_window, cut_labels
from mmillume.datasets.images import Header, decode, read_headers, to_bgr
from mmillume.datasets.resize import Resize
from mmillume.datasets.transforms import PrepareImage
from mmillume.datasets.unmoved import run_unmoved
from mmillume.errors import UserError

Pipeline = Sequence[dict | Callable]


class ImageFiles(Dataset):
    """Image files, indexed in flat arrays so that forked workers copy no memory.

    Attributes:
        headers: (N, 5) integers, one ``Header`` a row.
        notes: What was found and put right while the files were indexed.
        prepare: The pipeline's ``PrepareImage``, if it directly follows ``LoadImageFromFile``.
            The dataset then does both steps itself, through the cache. If it has ``tile``, an
            item is a random window of a frame, but in test mode the whole frame.
    """

    test_mode = False
    locates = True  # whether it matters where in the image a label lies

    def __init__(self, pipeline: Pipeline, cache: bool, lazy_init: bool) -> None:
        listed = isinstance(pipeline, list | tuple)
        if not (listed and all(callable(s) or isinstance(s, dict) for s in pipeline)):
            raise UserError(
                f"A dataset's pipeline is a list of transforms, such as LoadImageFromFile, "
                f"PrepareImage and PackDetInputs. It is not {pipeline!r}."
            )
        steps: list = [step if callable(step) else TRANSFORMS.build(step) for step in pipeline]
        self.prepare: PrepareImage | None = None
        if [type(step) for step in steps[:2]] == [LoadImageFromFile, PrepareImage]:
            if steps[0].color_type != "unchanged" or steps[0].to_float32:
                raise UserError(
                    "PrepareImage must follow dict(type='LoadImageFromFile', "
                    "color_type='unchanged'), or inference would see other pixels than training."
                )
            self.prepare, steps = steps[1], steps[2:]
        if any(getattr(step, "tile", None) for step in steps if isinstance(step, PrepareImage)):
            raise UserError("PrepareImage with `tile` must directly follow LoadImageFromFile.")
        self.steps = steps
        self.cached = cache
        self.notes: list[str] = []
        self._metainfo: dict = getattr(self, "_metainfo", {})
        self._fully_initialized = False
        if not lazy_init:
            self.full_init()

    @property
    def metainfo(self) -> dict:
        return copy.deepcopy(self._metainfo)

    def full_init(self) -> None:
        """Index the files, once."""
        if not self._fully_initialized:
            self._index()
            self._fully_initialized = True

    def _index(self) -> None:
        raise NotImplementedError

    def _set_files(
        self, paths: list[str], ids: Sequence[int | str], headers: np.ndarray | None = None
    ) -> None:
        self._paths = np.array([os.fsencode(path) for path in paths])
        self._ids = np.array(ids)
        self.headers = read_headers(paths) if headers is None else headers

    def _select(self, used: np.ndarray) -> None:
        self._paths, self._ids = self._paths[used], self._ids[used]
        self.headers = self.headers[used]

    def __len__(self) -> int:
        self.full_init()
        return len(self._paths)

    def path(self, index: int) -> str:
        return os.fsdecode(self._paths[index])

    def header(self, index: int) -> Header:
        return Header(*self.headers[index].tolist())

    def read(self, index: int) -> np.ndarray:
        """Decode one image to upright uint8 BGR (H, W, 3), at full size."""
        path, header = self.path(index), self.header(index)
        image = to_bgr(decode(path), header, self.prepare.intensity_range if self.prepare else None)
        if image.shape[:2] != (header.height, header.width):
            raise UserError(f"The image {path} has changed size since it was checked. Start again.")
        return image

    def scales(self, prepare: PrepareImage) -> np.ndarray:
        """Return (N,) factors by which ``prepare`` resizes the images."""
        return np.array([prepare.scale(*size) for size in self.headers[:, :2].tolist()])

    def windows(self) -> np.ndarray:
        """Return (N,) how many windows each image fills: 1, unless frames are cut up."""
        counts, prepare = np.ones(len(self), int), self.prepare
        if prepare is not None and prepare.tile is not None:
            for index, (width, height) in enumerate(self.headers[:, :2].tolist()):
                size = prepare.size(width, height)
                counts[index] = round(np.prod(size) / np.prod(prepare.window(*size)))
        return counts

    def get_data_info(self, index: int) -> dict:
        """Describe one image as MMDetection's datasets do, with its upright size."""
        self.full_init()
        width, height = self.headers[index, :2].tolist()
        img_id = self._ids[index].item()
        return dict(img_path=self.path(index), img_id=img_id, height=height, width=width)

    def _ground_truth(self, index: int) -> dict:
        """Return an image's ``gt_`` arrays, in the upright original image's pixels."""
        return {}

    def view(self, index: int) -> dict:
        """Return ``img`` and the ``gt_`` arrays as training sees them, before any further steps."""
        results = self.get_data_info(index) | self._ground_truth(index)
        if self.prepare is None:
            return results | dict(img=self.read(index))
        return (self._load_window if self.prepare.tile else self._load)(index, results)

    def __getitem__(self, index: int) -> dict:
        if self.prepare is not None and not self.test_mode:
            return self._pack(self.view(index), self.steps)
        results, truth = self.get_data_info(index), self._ground_truth(index)
        if not self.test_mode:
            return self._pack(results | truth, self.steps)
        # The boxes join just before packing, and stay in the original's pixels.
        run = run_unmoved if self.locates else self._run
        results = run(self._load(index, results), self.steps[:-1])
        return self._pack(results | truth, self.steps[-1:])

    def _pack(self, results: dict, steps: Sequence[Callable]) -> dict:
        about = {key: results[key] for key in ("window", "corner") if key in results}
        item = self._run(results, steps)
        if about and "data_samples" in item:  # whatever PackDetInputs' meta_keys are
            item["data_samples"].set_metainfo(about)
        return item

    @staticmethod
    def _run(results: dict, steps: Sequence[Callable]) -> dict:
        for step in steps:
            results = step(results)
        return results

    def _load(self, index: int, results: dict) -> dict:
        """Add the resized image to ``results``, unless the pipeline loads it in its own way."""
        if self.prepare is None:
            return results
        image = self._resized(index, self.prepare)
        return self.prepare.set_image(results, image, (results["height"], results["width"]))

    def _load_window(self, index: int, results: dict) -> dict:
        """Add a random window of the resized image, as if it were the whole image."""
        prepare, header = self.prepare, self.header(index)
        assert prepare is not None and prepare.tile is not None
        kept = copy.copy(prepare)
        kept.tile = min(prepare.tile, 1)  # only the window is enlarged
        frame = self._resized(index, kept, mapped=True)
        size, resized = np.array(frame.shape[1::-1]), prepare.size(header.width, header.height)
        window, factor = prepare.window(*resized), np.tile(size / header[:2], 2)
        objects = np.empty((0, 4))
        if labelled := "gt_bboxes" in results:
            objects = results["gt_bboxes"][~results["gt_ignore_flags"]] * factor
        region = choose_window(size, np.ceil(size * window / resized).astype(int), objects)
        image = frame[region[1] : region[3], region[0] : region[2]].copy()
        if image.shape[1::-1] != window:
            image = cv2.resize(image, window)
        region = region / factor
        if labelled:
            results |= cut_labels(results, region)
        results["corner"] = round(region[0]), round(region[1])
        return prepare.set_image(results, image, (region[3] - region[1], region[2] - region[0]))

    def _resized(self, index: int, resize: Resize, mapped: bool = False) -> np.ndarray:
        """Return the resized image. With ``mapped``, the cache reads only the part that is used."""
        path, header = self.path(index), self.header(index)

        def make() -> np.ndarray:
            return resize.resize(self.read(index))

        shrunk = resize.scale(header.width, header.height) < 1
        if self.cached and _is_costly(path, header, shrunk or mapped):
            return ImageCache(repr(resize), mapped).get(path, make)
        return make()


def _is_costly(path: str, header: Header, partly_used: bool) -> bool:
    """Whether decoding takes several milliseconds, and much longer than reading the result."""
    pixels = header.width * header.height
    if path.lower().endswith((".jpg", ".jpeg", ".jfif")):
        return pixels > 500_000 and partly_used
    return pixels > 200_000
