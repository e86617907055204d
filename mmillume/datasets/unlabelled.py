"""The target domain: images with no labels."""

import os
from collections.abc import Sequence

from mmdet.registry import DATASETS

from mmillume.datasets.base import ImageFiles, Pipeline
from mmillume.datasets.files import list_images
from mmillume.datasets.images import IMAGE_SUFFIXES, UNSUPPORTED_SUFFIXES
from mmillume.datasets.video import VIDEO_SUFFIXES
from mmillume.datasets.video_frames import frame_files
from mmillume.errors import UserError

_USABLE = IMAGE_SUFFIXES + VIDEO_SUFFIXES


@DATASETS.register_module()
class UnlabelledImages(ImageFiles):
    """Images, and a sample of the frames of videos. No label is read.

    Args:
        img_dir: A folder (at any depth), a glob, a list file or one file; or a list of those.
        pipeline: Transforms that load, resize and pack an image.
        list_file: A text file of paths relative to the folder ``img_dir``, to use only those.
        cache: Whether images that are costly to decode are kept on disk, resized.
        lazy_init: Touch no file until the first use.
    """

    def __init__(
        self,
        img_dir: str | Sequence[str] | None,
        pipeline: Pipeline,
        list_file: str | None = None,
        cache: bool = True,
        lazy_init: bool = False,
    ) -> None:
        self.img_dir = img_dir
        self.list_file = list_file
        super().__init__(pipeline, cache, lazy_init)

    def _index(self) -> None:
        found = self._list_files()
        skipped: list[str] = []
        paths, videos, frames = [], 0, 0
        for path in found:
            if path.lower().endswith(VIDEO_SUFFIXES):
                sampled = frame_files(path)
                paths += sampled
                videos, frames = videos + 1, frames + len(sampled)
            else:
                (skipped if path.lower().endswith(UNSUPPORTED_SUFFIXES) else paths).append(path)
        if not paths:
            raise UserError(
                f"{self.list_file or self.img_dir} holds no images that can be read, only such "
                f"files as {skipped[0]}. Give {', '.join(_USABLE)} files."
            )
        if videos:
            self.notes.append(f"frames taken from {videos:,} video{'s' * (videos > 1)}: {frames:,}")
        if skipped:
            example = os.path.basename(skipped[0])
            self.notes.append(f"unsupported images left out, such as {example}: {len(skipped):,}")
        self._set_files(paths, range(len(paths)))

    def _list_files(self) -> list[str]:
        if not self.img_dir:
            raise UserError("The target's img_dir is not set. `mmillume new_config` sets it.")
        given: Sequence = self.img_dir if isinstance(self.img_dir, list | tuple) else [self.img_dir]
        if not all(isinstance(path, str | os.PathLike) for path in [*given, self.list_file or ""]):
            raise UserError("The target's img_dir and list_file take paths, as text.")
        if self.list_file is None:
            return list_images(given, suffixes=_USABLE + UNSUPPORTED_SUFFIXES)
        if len(given) > 1:
            raise UserError("With list_file, the target's img_dir is the one folder of its paths.")
        return list_images(self.list_file, given[0], _USABLE)
