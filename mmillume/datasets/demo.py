"""The demo's datasets, which render their own files at first use."""

import json
import tempfile
from pathlib import Path
from typing import Any

import cv2
from mmdet.registry import DATASETS

from mmillume.datasets.base import Pipeline
from mmillume.datasets.demo_scenes import CLASSES, HEIGHT, WIDTH, render_scene
from mmillume.datasets.labelled import LabelledImages
from mmillume.datasets.unlabelled import UnlabelledImages
from mmillume.errors import UserError

VERSION = 1  # raise it when the drawing changes, so that older files are not reused


class SceneFolder:
    """``count`` scenes in a folder under ``root`` whose name holds all that decides its content.

    Different values of ``seed`` give different streets.
    """

    def __init__(self, root: str, seed: int, count: int, fog: bool) -> None:
        self.seed, self.count, self.fog = seed, count, fog
        self.path = Path(root, f"{'foggy' if fog else 'clear'}-{count}-seed{seed}-v{VERSION}")
        self.img_dir, self.ann_file = str(self.path / "images"), str(self.path / "labels.json")

    def render(self) -> None:
        """Write the images and their COCO labels, whole or not at all, unless they exist."""
        if self.path.exists():
            return
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix=".partial-", dir=self.path.parent) as partial:
                self._write(Path(partial, "scenes"))
                Path(partial, "scenes").rename(self.path)
        except OSError as error:
            if not self.path.exists():  # else another rank finished first
                raise UserError(
                    f"Cannot write the demo's scenes to {self.path} ({error.strerror}). "
                    "Run it from a folder that you can write to."
                ) from error

    def _write(self, folder: Path) -> None:
        (folder / "images").mkdir(parents=True)
        images, objects = [], []
        for index in range(self.count):
            scene, name = render_scene((self.seed, index), self.fog), f"{index:04}.jpg"
            (folder / "images" / name).write_bytes(cv2.imencode(".jpg", scene.image)[1].tobytes())
            images.append(dict(id=index, file_name=name, width=WIDTH, height=HEIGHT))
            for (x1, y1, x2, y2), label in zip(scene.boxes.tolist(), scene.labels.tolist()):
                width, height = x2 - x1, y2 - y1
                box = dict(bbox=[x1, y1, width, height], area=width * height, iscrowd=0)
                objects.append(dict(image_id=index, category_id=label + 1, **box))
        coco = dict(
            images=images,
            annotations=[dict(id=number, **entry) for number, entry in enumerate(objects, 1)],
            categories=[dict(id=number, name=name) for number, name in enumerate(CLASSES, 1)],
        )
        (folder / "labels.json").write_text(json.dumps(coco), encoding="utf-8")


@DATASETS.register_module()
class LabelledScenes(LabelledImages):
    """``scenes`` holds ``SceneFolder``'s arguments, and ``options`` are ``LabelledImages``'."""

    def __init__(self, scenes: dict, pipeline: Pipeline, **options: Any) -> None:
        self.folder = folder = SceneFolder(**scenes)
        options.setdefault("classes", CLASSES)
        super().__init__(folder.ann_file, folder.img_dir, pipeline=pipeline, **options)

    def _index(self) -> None:
        self.folder.render()
        super()._index()


@DATASETS.register_module()
class UnlabelledScenes(UnlabelledImages):
    """``scenes`` holds ``SceneFolder``'s arguments, and ``options`` are ``UnlabelledImages``'."""

    def __init__(self, scenes: dict, pipeline: Pipeline, **options: Any) -> None:
        self.folder = SceneFolder(**scenes)
        super().__init__(self.folder.img_dir, pipeline, **options)

    def _index(self) -> None:
        self.folder.render()
        super()._index()
