"""Standing in for a user who labels a few target images, with the oracle's labels for them."""

import json
from pathlib import Path

from mmillume.evaluation.observed import shuffled
from mmillume.inference.predictor import Predictor
from mmillume.paths import atomic_write
from mmillume.workflow.selection import most_doubted

COUNT = 20


def hand_over(oracle: Path, out: Path, seed: int, run: Path | None) -> None:
    """Write to ``out`` the part of the COCO file ``oracle`` that is about ``COUNT`` images.

    They are those that ``select`` picks for ``run``. With no run, they are drawn at random.
    """
    labels = json.loads(oracle.read_bytes())
    images = labels["images"]
    if run is None:
        images = [images[index] for index in shuffled(len(images), seed)[:COUNT]]
    else:
        picked = {Path(path).name for path in most_doubted(Predictor(run, None, None, True), COUNT)}
        images = [image for image in images if Path(image["file_name"]).name in picked]
    ids = {image["id"] for image in images}
    objects = [entry for entry in labels["annotations"] if entry["image_id"] in ids]
    with atomic_write(out) as file:
        file.write_text(json.dumps(labels | {"images": images, "annotations": objects}))
