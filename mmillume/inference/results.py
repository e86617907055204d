"""Detections in COCO's results format, written as they come."""

import json
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import TextIO

import numpy as np

from mmillume.errors import UserError
from mmillume.evaluation import Detections


class CocoResults:
    """Numbers images and classes, and formats detections.

    Both are numbered from 1, unless ``ids`` names a COCO file whose numbers to use.
    """

    def __init__(self, thresholds: Mapping[str, float], min_score: float, ids: Path | None) -> None:
        self.classes, self.thresholds = list(thresholds), thresholds
        self.min_score, self.ids = min_score, ids
        self.images: list[dict] = []
        self.count = 0
        self._category_ids = list(range(1, len(thresholds) + 1))
        self._unclaimed: dict[str, dict[str, int | str]] = {}  # by base name, then by path
        if ids is not None:
            self._read_ids(ids)

    def add(self, file: TextIO, found: Detections, image: dict) -> None:
        """Write one image's entries. ``image`` has ``file_name``, ``width`` and ``height``."""
        image_id = self._claim_id(image["file_name"]) if self.ids else len(self.images) + 1
        self.images.append({"id": image_id, **image})
        for (x1, y1, x2, y2), label, score in zip(*(np.asarray(x).tolist() for x in found)):
            if score >= self.min_score:
                entry = {
                    "image_id": image_id,
                    "category_id": self._category_ids[label],
                    "bbox": [round(value, 2) for value in (x1, y1, x2 - x1, y2 - y1)],
                    "score": round(score, 6),
                    "category": self.classes[label],
                    "above_threshold": score >= self.thresholds[self.classes[label]],
                    **{key: image[key] for key in ("file_name", "frame") if key in image},
                }
                file.write((",\n" if self.count else "\n") + json.dumps(entry))
                self.count += 1

    def index(self) -> dict:
        """A COCO file without annotations, which says what the numbers stand for."""
        categories = [
            {"id": number, "name": name, "threshold": threshold}
            for number, (name, threshold) in zip(self._category_ids, self.thresholds.items())
        ]
        return {"info": {}, "images": self.images, "categories": categories, "annotations": []}

    def _claim_id(self, name: str) -> int | str:
        """The id of the one image in ``ids`` whose path is ``name``, up to leading folders."""
        namesakes = self._unclaimed.get(PurePosixPath(name).name, {})
        found = [p for p in namesakes if p.endswith(f"/{name}") or name.endswith(f"/{p}")]
        found = [name] if name in namesakes else found
        if len(found) != 1:
            raise UserError(f"{name} matches {len(found)} of the images left in {self.ids}, not 1.")
        return namesakes.pop(found[0])

    def _read_ids(self, path: Path) -> None:
        try:
            labels = json.loads(path.read_bytes())
            categories = {entry["name"].casefold(): entry["id"] for entry in labels["categories"]}
            for image in labels["images"]:
                name = PurePosixPath(image["file_name"].replace("\\", "/"))
                self._unclaimed.setdefault(name.name, {})[str(name)] = image["id"]
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise UserError(f"--ids needs a COCO label file; {path} gave {error!r}.") from None
        if missing := [name for name in self.classes if name.casefold() not in categories]:
            raise UserError(f"{path} lacks the model's class {missing[0]!r}. Leave --ids out.")
        self._category_ids = [categories[name.casefold()] for name in self.classes]
