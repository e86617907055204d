"""The target domain: images with no labels."""

import os

from mmdet.registry import DATASETS

from mmillume.datasets.base import ImageFiles, Pipeline
from mmillume.datasets.images import IMAGE_SUFFIXES, find_files
from mmillume.datasets.labels.table import read_lines
from mmillume.errors import UserError

_UNSUPPORTED = (".avif", ".dcm", ".dng", ".exr", ".gif", ".heic", ".heif", ".jp2", ".jxl")


@DATASETS.register_module()
class UnlabelledImages(ImageFiles):
    """Every image under a folder, at any depth. No label is read.

    Args:
        img_dir: The folder.
        pipeline: Transforms that load, resize and pack an image.
        list_file: A text file of paths relative to ``img_dir``, one a line, to use only those.
        cache: Whether images that are costly to decode are kept on disk, resized.
        lazy_init: Touch no file until the first use.
    """

    def __init__(
        self,
        img_dir: str | None,
        pipeline: Pipeline,
        list_file: str | None = None,
        cache: bool = True,
        lazy_init: bool = False,
    ) -> None:
        self.img_dir = img_dir
        self.list_file = list_file
        super().__init__(pipeline, cache, lazy_init)

    def _index(self) -> None:
        if self.img_dir is None:
            raise UserError("The target's img_dir is not set. `mmillume new_config` sets it.")
        if self.list_file is None:
            found = find_files(self.img_dir, IMAGE_SUFFIXES + _UNSUPPORTED)
            names = [name for name in found if name.lower().endswith(IMAGE_SUFFIXES)]
            if skipped := sorted(set(found) - set(names)):
                self.notes = [
                    f"unsupported images left out, such as {skipped[0]}: {len(skipped):,}"
                ]
        else:
            names = [line.replace("\\", "/") for line in read_lines(self.list_file) if line]
        if not names:
            raise UserError(
                f"{self.list_file or self.img_dir} holds no images. "
                f"Give a folder of {', '.join(IMAGE_SUFFIXES)} files."
            )
        self._set_files([os.path.join(self.img_dir, name) for name in names], range(len(names)))
