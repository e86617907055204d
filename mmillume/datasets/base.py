"""What the labelled and the unlabelled dataset share: image files and a pipeline."""

import copy
import os
from collections.abc import Callable, Sequence

import numpy as np
from mmcv.transforms import LoadImageFromFile
from mmdet.registry import TRANSFORMS
from torch.utils.data import Dataset

from mmillume.datasets.cache import ImageCache
from mmillume.datasets.images import Header, decode, read_headers, to_bgr
from mmillume.datasets.transforms import PrepareImage
from mmillume.errors import UserError

Pipeline = Sequence[dict | Callable]


class ImageFiles(Dataset):
    """Image files, indexed in flat arrays so that forked workers copy no memory.

    Attributes:
        headers: (N, 5) integers, one ``Header`` a row.
        notes: What was found and put right while the files were indexed.
        prepare: The pipeline's ``PrepareImage``, if it directly follows ``LoadImageFromFile``.
            The dataset then does both steps itself, through the cache.
    """

    def __init__(self, pipeline: Pipeline, cache: bool, lazy_init: bool) -> None:
        steps: list = [step if callable(step) else TRANSFORMS.build(step) for step in pipeline]
        self.prepare: PrepareImage | None = None
        if [type(step) for step in steps[:2]] == [LoadImageFromFile, PrepareImage]:
            if steps[0].color_type != "unchanged" or steps[0].to_float32:
                raise UserError(
                    "PrepareImage must follow dict(type='LoadImageFromFile', "
                    "color_type='unchanged'), or inference would see other pixels than training."
                )
            self.prepare, steps = steps[1], steps[2:]
        self.steps = steps
        self.cache = ImageCache(repr(self.prepare)) if cache else None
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

    def _set_files(self, paths: list[str], ids: Sequence[int | str]) -> None:
        self._paths = np.array([os.fsencode(path) for path in paths])
        self._ids = np.array(ids)
        self.headers = read_headers(paths)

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

    def get_data_info(self, index: int) -> dict:
        """Describe one image as MMDetection's datasets do, with its upright size."""
        self.full_init()
        width, height = self.headers[index, :2].tolist()
        img_id = self._ids[index].item()
        return dict(img_path=self.path(index), img_id=img_id, height=height, width=width)

    def __getitem__(self, index: int) -> dict:
        return self._run(self._load(index, self.get_data_info(index)), self.steps)

    @staticmethod
    def _run(results: dict, steps: Sequence[Callable]) -> dict:
        for step in steps:
            results = step(results)
        return results

    def _load(self, index: int, results: dict) -> dict:
        """Add the resized image to ``results``, unless the pipeline loads it in its own way."""
        prepare = self.prepare
        if prepare is None:
            return results
        path, header = results["img_path"], self.header(index)

        def make() -> np.ndarray:
            return prepare.resize(self.read(index))

        costly = _is_costly(path, header, prepare.scale(header.width, header.height))
        image = self.cache.get(path, make) if self.cache and costly else make()
        return prepare.set_image(results, image, (header.height, header.width))


def _is_costly(path: str, header: Header, scale: float) -> bool:
    """Whether decoding takes several milliseconds, and much longer than reading the result."""
    pixels = header.width * header.height
    if path.lower().endswith((".jpg", ".jpeg", ".jfif")):
        return pixels > 500_000 and scale < 1
    return pixels > 200_000
