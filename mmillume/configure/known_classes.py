"""Finds the user's classes among COCO's, so that a COCO detector can be the model's partner."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from mmillume.datasets.labelled import LabelledImages
from mmillume.datasets.text import fold
from mmillume.models.coco_detr import COCO_CLASSES

# What public data sets call them.
_OTHER_NAMES = {
    "person": ("people", "pedestrian", "human"),
    "bicycle": ("bike", "cycle"),
    "car": ("automobile", "vehicle"),
    "motorcycle": ("motorbike", "motor", "scooter"),
    "airplane": ("aeroplane", "plane", "aircraft"),
    "truck": ("lorry",),
    "boat": ("ship", "vessel"),
    "cow": ("cattle",),
    "couch": ("sofa",),
    "tv": ("tvmonitor", "television", "monitor"),
    "cell phone": ("phone", "mobile phone", "smartphone"),
    "sports ball": ("ball",),
}
_LEAST_SHARE = 0.5  # of the source's objects; for fewer, a partner is not worth its time


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", fold(name))


_COCO_NAMES = {
    _letters(name) + plural: theirs
    for theirs in COCO_CLASSES
    for name in (theirs, *_OTHER_NAMES.get(theirs, ()))
    for plural in ("", "s", "es")
}


def coco_names(classes: Sequence[str]) -> dict[str, str]:
    """COCO's name for each of ``classes`` that it has."""
    return {name: theirs for name in classes if (theirs := _COCO_NAMES.get(_letters(name)))}


def choose_partner(source: LabelledImages) -> tuple[dict[str, Any], list[str]]:
    """Return the ``partner`` setting, if COCO knows most of the objects, and a line to say so."""
    known = coco_names(source.classes)
    labels = [source.classes.index(name) for name in known]
    if np.isin(source.labels[~source.ignored], labels).mean() < _LEAST_SHARE:
        return {}, []
    line = f"COCO has {', '.join(known):.200}, so its DETR joins the model"
    return {"model.partner.classes": list(known.items())}, [
        f"{line} (model.partner=None leaves it out)."
    ]
