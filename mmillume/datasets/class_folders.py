"""Images sorted into one folder a class, for the classifier."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from mmdet.registry import DATASETS

from mmillume.datasets.base import Pipeline
from mmillume.datasets.images import find_files
from mmillume.datasets.labelled import LabelledImages
from mmillume.datasets.labels.geometry import settle
from mmillume.datasets.labels.table import ORDINARY, Labels
from mmillume.errors import UserError


@DATASETS.register_module()
class ClassFolders(LabelledImages):
    """Images at any depth under ``img_dir``, each of the class that its own folder is named after.

    An image's label is one box that covers it, so the detector's sampler, collation and checks
    apply unchanged. ``options`` are ``LabelledImages``'s. Use this for the source and for scoring;
    give the target to ``UnlabelledImages``, which makes nothing of folder names.
    """

    locates = False

    def __init__(
        self, img_dir: str, classes: Sequence[str], pipeline: Pipeline, **options: Any
    ) -> None:
        # `drop_others` takes an image's only box, and the image must go with it.
        super().__init__(img_dir, img_dir, classes, pipeline, drop_empty=True, **options)

    def _index(self) -> None:
        root = str(self.img_dir)
        self.set_labels(settle(read_class_folders(root), root))


def read_class_folders(root: str) -> Labels:
    """Label each image under ``root`` with its folder's name."""
    files = find_files(root)
    paths = [os.path.join(root, file) for file in files]
    folders = [Path(file).parent.name for file in files]
    if "" in folders:
        stray = paths[folders.index("")]
        raise UserError(f"{stray} is in no class's folder. Move it into one, or remove it.")
    names, category = np.unique(folders, return_inverse=True)
    count = len(files)
    return Labels(
        names=names.tolist(),
        paths=paths,
        ids=list(range(count)),
        sizes=np.zeros((count, 2), int),
        image=np.arange(count),
        category=category,
        boxes=np.tile([0.0, 0.0, 1.0, 1.0], (count, 1)),
        kind=np.full(count, ORDINARY),
        relative=True,
        origins=paths,
    )
