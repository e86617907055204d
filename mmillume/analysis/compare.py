"""The detections of several models on the same target images."""

import os
from collections.abc import Mapping

import numpy as np
from PIL import Image

from mmillume.analysis.domains import Domain
from mmillume.evaluation import Detections
from mmillume.inference.drawing import side_by_side
from mmillume.inference.predictor import Predictor


def compare_detections(
    models: Mapping[str, Predictor], domain: Domain, count: int, threshold: float, seed: int
) -> tuple[Image.Image, dict]:
    """A column for each model, then one for the labels if there are any, and the boxes drawn.

    The images are drawn at random, never by how well a model does on them.
    """
    indices = domain.shuffled(seed)[:count]
    images, paths = [domain.dataset.read(i) for i in indices], [*map(domain.dataset.path, indices)]
    columns = {name: [model(image) for image in images] for name, model in models.items()}
    classes = next(iter(models.values())).classes

    def listed(found: Detections) -> list[dict]:
        return [
            {"class": classes[label], "box": [round(x, 2) for x in box], "score": round(score, 4)}
            for box, label, score in zip(*(np.asarray(field).tolist() for field in found))
            if score >= threshold
        ]

    entries = [
        {"file": path, "detections": {name: listed(found[row]) for name, found in columns.items()}}
        for row, path in enumerate(paths)
    ]
    if domain.labelled:
        columns["Labels"] = [domain.objects(index) for index in indices]
    captions = [os.path.basename(path) for path in paths]
    picture = side_by_side(images, columns, classes, threshold, 480, captions)
    return picture, {"threshold": threshold, "images": entries}
