"""Images with boxes, in COCO, VOC or YOLO format."""

import colorsys
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
from mmdet.registry import DATASETS

from mmillume.datasets.base import ImageFiles, Pipeline
from mmillume.datasets.labels import read_labels
from mmillume.datasets.labels.classes import match_classes
from mmillume.datasets.labels.geometry import upright_boxes
from mmillume.datasets.labels.table import CROWD, DIFFICULT, Labels
from mmillume.datasets.transforms import PrepareImage
from mmillume.errors import UserError


@DATASETS.register_module()
class LabelledImages(ImageFiles):
    """Labelled images. An item's boxes are half-open x1, y1, x2, y2.

    Args:
        ann_file: A COCO JSON, a folder of VOC XML files, or a YOLO ``data.yaml``.
        img_dir: The images' folder. A YOLO file names its own.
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

    Attributes:
        boxes: (M, 4) in the upright original image's pixels, clipped, in the order of the images.
        labels: (M,) indices into ``classes``.
        ignored: (M,) whether each box is an ignore region.
        starts: (N + 1,) image ``i`` has the boxes ``starts[i]:starts[i + 1]``.
    """

    def __init__(
        self,
        ann_file: str | None,
        img_dir: str | None,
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
    ) -> None:
        if isinstance(classes, str):
            raise UserError(f"`classes` must be a list of names, such as [{classes!r}].")
        self.ann_file = ann_file
        self.img_dir = img_dir
        self.classes = tuple(classes or ())
        self.test_mode = test_mode
        self.rename = dict(rename or {})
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
        self.set_labels(read_labels(self.ann_file, self.img_dir, self.split))

    def set_labels(self, read: Labels) -> None:
        """Index the labels read from ``ann_file``: match classes, check sizes and clip boxes."""
        ann_file = str(self.ann_file)
        if not read.paths:
            raise UserError(f"{ann_file} lists no images. Give labels with at least one.")
        if not len(read.boxes):
            raise UserError(f"{ann_file} holds no boxes. Give labels with at least one object.")
        labels = match_classes(
            read, ann_file, self.classes, self.rename, self.drop_others, not self.test_mode
        )[read.category]
        self._set_files(read.paths, read.ids)
        boxes, turned = upright_boxes(read, self.headers, ann_file)

        clipped = boxes.clip(0, np.tile(self.headers[read.image, :2], 2)).astype(np.float32)
        filled = (clipped[:, 2:] > clipped[:, :2]).all(1)
        usable, ignored = filled & (labels >= 0), np.isin(read.kind, self.ignored_kinds)
        empty = np.bincount(read.image[usable & ~ignored], minlength=len(read.paths)) == 0
        if empty.all():
            raise UserError(
                f"{ann_file} has no usable box of the classes {self.classes}: all are empty, "
                "outside their images or ignore regions. Check the labels and `classes`."
            )
        used = ~(empty & self.drop_empty)
        self._select(used)
        keep = np.flatnonzero(usable & used[read.image])
        keep = keep[np.argsort(read.image[keep], kind="stable")]
        self.boxes, self.labels, self.ignored = clipped[keep], labels[keep], ignored[keep]
        self.starts = np.append(np.searchsorted(read.image[keep], np.flatnonzero(used)), len(keep))

        others = Counter(read.names[category] for category in read.category[labels < 0])
        counts = {
            # Rounding in a label file may put a box a hair's breadth outside.
            "boxes clipped to the image": (abs(clipped - boxes)[keep] > 0.01).any(1).sum(),
            "empty boxes dropped": (~filled & (labels >= 0)).sum(),
            f"boxes of other classes dropped ({', '.join(sorted(others))})": others.total(),
            "ignore regions": self.ignored.sum(),
            "images with no objects" + ", left out" * self.drop_empty: empty.sum(),
            **read.counts,
            "images labelled before their EXIF rotation, boxes turned to match": turned,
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

    def __getitem__(self, index: int) -> dict:
        results, truth = self.get_data_info(index), self._ground_truth(index)
        if not self.test_mode:
            return self._run(self._load(index, results | truth), self.steps)
        # The boxes join just before packing, so no transform moves them.
        results = self._run(self._load(index, results), self.steps[:-1])
        return self._run(results | truth, self.steps[-1:])


def make_palette(count: int) -> list[tuple[int, ...]]:
    """Return ``count`` RGB colours, with neighbours far apart in hue."""
    colours = (colorsys.hsv_to_rgb(index * 0.618 % 1, 0.85, 0.95) for index in range(count))
    return [tuple(round(255 * value) for value in colour) for colour in colours]
