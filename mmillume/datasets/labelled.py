"""Images with boxes, in COCO, VOC or YOLO format."""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
from mmdet.registry import DATASETS

from mmillume.datasets.base import ImageFiles, Pipeline
from mmillume.datasets.drawing import make_palette
from mmillume.datasets.labels import read_labels
from mmillume.datasets.labels.classes import DROPPED, REGION, match_classes
from mmillume.datasets.labels.table import CROWD, DIFFICULT, Labels
from mmillume.datasets.transforms import PrepareImage
from mmillume.errors import UserError


@DATASETS.register_module()
class LabelledImages(ImageFiles):
    """Labelled images. An item's boxes are half-open x1, y1, x2, y2.

    Args:
        ann_file: One or several sets of COCO, VOC or YOLO labels: files, folders, globs or lists.
        img_dir: Their images, as a folder, a glob or a list: one for all sets, or one for each.
            None looks in the format's usual place.
        classes: Class names, in the model's order. They match the labels' in any letter case.
        pipeline: Transforms that load, resize and pack an image.
        test_mode: Give boxes in the original image's pixels, not the resized one's.
        lazy_init: Touch no file until the first use.
        rename: Pairs of a name in the labels and one in ``classes``, or None to drop it.
        drop_others: Drop the boxes of other classes, which are otherwise an error.
        drop_empty: Leave out images with no objects, which otherwise serve as background.
        ignore_crowd: Treat crowd boxes as ignore regions, not as objects.
        ignore_difficult: The same for boxes marked ``difficult``.
        split: The YOLO split: by default 'train', or 'val' in test mode.
        cache: Whether images that are costly to decode are kept on disk, resized.
        ignore: Names in the labels whose boxes are ignore regions for every class.
        partial: Let training labels lack some of the classes.
        trust_labels: Go on even if many labels are clipped, empty or without an image.

    Attributes:
        boxes: (M, 4) in the upright original image's pixels, clipped, in the order of the images.
        labels: (M,) indices into ``classes``. A box named in ``ignore`` has 0, or in test mode
            comes once for each class.
        ignored: (M,) whether each box is an ignore region.
        starts: (N + 1,) image ``i`` has the boxes ``starts[i]:starts[i + 1]``.
    """

    def __init__(
        self,
        ann_file: str | Sequence[str] | None,
        img_dir: str | Sequence[str | None] | None,
        classes: Sequence[str] | None,
        pipeline: Pipeline,
        test_mode: bool = False,
        lazy_init: bool = False,
        rename: Iterable[tuple[str, str | None]] | None = None,
        drop_others: bool = False,
        drop_empty: bool = False,
        ignore_crowd: bool = True,
        ignore_difficult: bool = True,
        split: str | None = None,
        cache: bool = True,
        ignore: Sequence[str] | None = None,
        partial: bool = False,
        trust_labels: bool = False,
    ) -> None:
        if isinstance(classes, str):
            raise UserError(f"`classes` must be a list of names, such as [{classes!r}].")
        self.ann_file = ann_file
        self.img_dir = img_dir
        self.classes = tuple(classes or ())
        self.test_mode = test_mode
        self.rename = dict(rename or {})
        self.ignore = [ignore] if isinstance(ignore, str) else list(ignore or ())
        self.partial = partial
        self.trust_labels = trust_labels
        self.drop_others = drop_others
        self.drop_empty = drop_empty
        self.ignored_kinds = [CROWD] * ignore_crowd + [DIFFICULT] * ignore_difficult
        self.split = split or ("val" if test_mode else "train")
        if self.classes:
            self._metainfo = dict(classes=self.classes, palette=make_palette(len(self.classes)))
        super().__init__(pipeline, cache, lazy_init)

    def _index(self) -> None:
        if self.ann_file is None or not self.classes:
            raise UserError(
                f"The {'validation' if self.test_mode else 'source'} dataset's "
                f"{'ann_file' if self.ann_file is None else '`classes`'} is not set. "
                "Set it in the config, or write one with `mmillume new_config`."
            )
        self.set_labels(read_labels(self.ann_file, self.img_dir, self.split, self.trust_labels))

    def set_labels(self, read: Labels) -> None:
        """Index what ``read_labels`` gave: match its classes, and drop repeated boxes."""
        sets = self.ann_file if isinstance(self.ann_file, list | tuple) else [self.ann_file]
        where = f"{', '.join(map(str, sets)):.300}"
        if not len(read.boxes):
            raise UserError(
                f"{where} holds no boxes that lie in an image. Give labels with at least one."
            )
        need_all = not (self.test_mode or self.partial)
        labels = match_classes(
            read, where, self.classes, self.rename, self.ignore, self.drop_others, need_all
        )[read.category]
        self._set_files(read.paths, read.ids, read.headers)

        ignored = np.isin(read.kind, self.ignored_kinds) | (labels == REGION)
        repeated = _repeats(np.column_stack([read.image, labels, ignored, read.boxes.round(2)]))
        usable = (labels != DROPPED) & ~repeated
        empty = np.bincount(read.image[usable & ~ignored], minlength=len(read.paths)) == 0
        if empty.all():
            raise UserError(
                f"{where} has no usable box of the classes {self.classes}: all are of other "
                "classes, or ignore regions. Check the labels and `classes`."
            )
        used = ~(empty & self.drop_empty)
        self._select(used)
        keep = np.flatnonzero(usable & used[read.image])
        keep = keep[np.argsort(read.image[keep], kind="stable")]
        regions = ignored[keep].sum()
        # Training takes any ignore region as one for all classes, but scoring goes class by class.
        copies = np.where(labels[keep] == REGION, len(self.classes) if self.test_mode else 1, 1)
        keep = np.repeat(keep, copies)
        copy = np.arange(len(keep)) - np.repeat(np.cumsum(copies) - copies, copies)
        self.labels = np.where(labels[keep] == REGION, copy, labels[keep])
        self.boxes, self.ignored = read.boxes[keep], ignored[keep]
        self.starts = np.append(np.searchsorted(read.image[keep], np.flatnonzero(used)), len(keep))

        others = Counter(read.names[category] for category in read.category[labels == DROPPED])
        counts = {
            **read.counts,
            "repeated boxes dropped": (repeated & (labels != DROPPED)).sum(),
            f"boxes of other classes dropped ({', '.join(sorted(others))})": others.total(),
            "ignore regions": regions,
            "images with no objects" + ", left out" * self.drop_empty: empty.sum(),
        }
        self.notes = [f"{what}: {count:,}" for what, count in counts.items() if count]
        self._fully_initialized = True

    def box_sides(self, prepare: PrepareImage) -> np.ndarray:
        """Return (K, 2) widths and heights of the objects, once ``prepare`` has resized them."""
        scales = np.repeat(self.scales(prepare), np.diff(self.starts))
        return ((self.boxes[:, 2:] - self.boxes[:, :2]) * scales[:, None])[~self.ignored]

    def _ground_truth(self, index: int) -> dict:
        index = range(len(self))[index]
        span = slice(self.starts[index], self.starts[index + 1])
        return dict(
            gt_bboxes=self.boxes[span].copy(),
            gt_bboxes_labels=self.labels[span].copy(),
            gt_ignore_flags=self.ignored[span].copy(),
        )

    def get_data_info(self, index: int) -> dict:
        """Describe one image and its ``instances``, in the upright original image's pixels."""
        columns = (column.tolist() for column in self._ground_truth(index).values())
        instances = [
            dict(bbox=box, bbox_label=label, ignore_flag=int(ignored))
            for box, label, ignored in zip(*columns)
        ]
        return super().get_data_info(index) | dict(instances=instances)


def _repeats(rows: np.ndarray) -> np.ndarray:
    """Return (M,) whether each row equals an earlier one."""
    order = np.lexsort(rows.T)
    repeated = np.zeros(len(rows), bool)
    repeated[order[1:]] = (np.diff(rows[order], axis=0) == 0).all(1)
    return repeated
