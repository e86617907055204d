"""A trained detector, with the way from a file to its input."""

import copy
from pathlib import Path

import numpy as np
import torch
from mmengine import Config
from mmengine.dataset import Compose, pseudo_collate

from mmillume.datasets.transforms import PrepareImage
from mmillume.engine.checkpoints import load_model, run_checkpoints
from mmillume.errors import UserError
from mmillume.evaluation import Detections
from mmillume.models import UDADetector


class Predictor:
    """Detects objects in BGR arrays. It touches none of the config's data.

    Args:
        path: A checkpoint, an exported model, or a run's folder for its last checkpoint.
        config: By default, the one stored in the file.
        device: By default, a GPU if there is one.
    """

    def __init__(
        self, path: str | Path, config: Config | None = None, device: str | None = None
    ) -> None:
        self.path = find_checkpoint(path)
        self.model, self.config = load_model(self.path, config, choose_device(device))
        if not isinstance(self.model, UDADetector):
            raise UserError(f"{self.path} holds a {type(self.model).__name__}, not a detector.")
        self.classes = self.model.classes
        self.pipeline = deployed_pipeline(self.config)
        self._steps = Compose(self.pipeline[1:])
        self.prepare: PrepareImage = self._steps.transforms[0]

    @torch.no_grad()
    def __call__(self, image: np.ndarray) -> Detections:
        """Detections, best first, in pixels of an upright uint8 BGR ``image`` (H, W, 3)."""
        (sample,) = self.model.test_step(pseudo_collate([self._steps({"img": image})]))
        found = sample.pred_instances.cpu().numpy()
        return Detections(found.bboxes, found.labels, found.scores)


def find_checkpoint(path: str | Path) -> Path:
    """Return ``path``, or the last checkpoint in it if it is a folder."""
    path = Path(path).expanduser()
    if not path.is_dir():
        return path
    if not (saved := run_checkpoints(path)):
        raise UserError(f"{path} holds no iter_N.pth. Give a checkpoint, or a run's work folder.")
    return saved[-1]


def dataset_configs(config: Config) -> tuple[dict, dict, dict]:
    """The source, target and test datasets of a config; empty for one that it lacks."""
    paired, test = (
        (config.get(f"{stage}_dataloader") or {}).get("dataset", {}) for stage in ("train", "test")
    )
    return paired.get("source") or {}, paired.get("target") or {}, test


def has_labels(test: dict) -> bool:
    """Whether a test dataset's config is filled in. One that renders its data has no ann_file."""
    return bool(test) and test.get("ann_file", "") is not None


def deployed_pipeline(config: Config) -> list[dict]:
    """The test pipeline, set up for the target domain.

    The intensity range is that of the target's training images. So is the size, unless the config
    has labels to test on: without them, nothing has ever used the test pipeline's own size.
    """
    _, target, test = dataset_configs(config)
    steps = copy.deepcopy(test.get("pipeline") or target.get("pipeline") or [])
    if [step["type"] for step in steps[:2]] != ["LoadImageFromFile", "PrepareImage"]:
        raise UserError(
            "test_dataloader.dataset.pipeline must begin with LoadImageFromFile and PrepareImage."
        )
    for trained in target.get("pipeline", ()):
        if trained["type"] == "PrepareImage":
            known = trained.get("intensity_range") or steps[1].get("intensity_range")
            steps[1] = {**(steps[1] if has_labels(test) else trained), "intensity_range": known}
    return [dict(step) for step in steps]


def choose_device(name: str | None) -> torch.device:
    """The named device, or else a GPU if there is one."""
    try:
        return torch.empty(
            0, device=name or ("cuda" if torch.cuda.is_available() else "cpu")
        ).device
    except (RuntimeError, AssertionError) as error:  # the second from a build without CUDA
        raise UserError(f"Cannot use the device {name!r} ({error}). Try --device cpu.") from None
