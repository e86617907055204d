"""Readers for COCO, VOC and YOLO labels."""

from pathlib import Path

from mmillume.datasets.labels.coco import read_coco
from mmillume.datasets.labels.table import Labels
from mmillume.datasets.labels.voc import read_voc
from mmillume.datasets.labels.yolo import read_yolo
from mmillume.errors import UserError


def read_labels(ann_file: str | Path, img_dir: str | Path | None, split: str = "train") -> Labels:
    """Read a COCO JSON, a folder of VOC XML files, or one ``split`` of a YOLO ``data.yaml``."""
    path = Path(ann_file)
    if not path.exists():
        raise UserError(f"The labels {path} do not exist. Check the path.")
    if path.suffix.lower() in (".yaml", ".yml"):
        return read_yolo(path, img_dir, split)
    if not path.is_dir() and path.suffix.lower() != ".json":
        raise UserError(f"{path} is not a COCO .json file, a VOC XML folder or a YOLO .yaml file.")
    if img_dir is None:
        raise UserError(
            f"{path} needs its images' folder: img_dir, --source-images or --val-images."
        )
    return read_voc(path, img_dir) if path.is_dir() else read_coco(path, img_dir)
