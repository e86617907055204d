"""A trained detector, with the way from a file to its input."""

import copy
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import torch
from mmengine import Config
from mmengine.dataset import Compose, pseudo_collate

import mmillume.plugin  # noqa: F401
from mmillume.datasets.transforms import PrepareImage
from mmillume.datasets.unmoved import run_unmoved
from mmillume.engine.checkpoints import load_model, read_checkpoint
from mmillume.errors import UserError
from mmillume.evaluation import Detections
from mmillume.inference.deployed import deployed_model
from mmillume.inference.fast import accelerate
from mmillume.inference.frames import FrameDetector
from mmillume.models import AdaptiveDetector
from mmillume.paths import find_checkpoint, find_config
from mmillume.recipe.frozen import frozen_features


class Predictor(FrameDetector):
    """A PyTorch model. It touches none of the config's data.

    Args:
        path: A checkpoint, an exported model, or a run's folder for its last checkpoint.
        config: By default, the one stored in the file. An export takes its run's.
        device: By default, a GPU if there is one.
        fast: Whether to ``accelerate`` the model, which then serves for nothing but detecting.
    """

    prepare: PrepareImage

    def __init__(
        self,
        path: str | Path,
        config: Config | None = None,
        device: str | None = None,
        fast: bool = False,
    ) -> None:
        self.path, where = find_checkpoint(path), choose_device(device)
        if config is not None and _is_export((saved := read_checkpoint(self.path))["meta"]):
            partner = "partner.seen" in saved["state_dict"]
            config = Config(config.to_dict() | {"model": deployed_model(config, partner)})
        self.model, self.config = load_model(self.path, config, where)
        if not isinstance(self.model, AdaptiveDetector):
            raise UserError(f"{self.path} holds a {type(self.model).__name__}, not a detector.")
        self.classes, self.thresholds = self.model.classes, self.model.meta.get("thresholds")
        self.pipeline = deployed_pipeline(self.config)
        self.prepare, *self._steps, self._pack = Compose(self.pipeline[1:]).transforms
        self._context = accelerate(self.model) if fast else nullcontext

    def sharing_features(self) -> "Predictor":
        """Let it use and fill training's cache of frozen features, and return it."""
        frozen_features(self.model)
        return self

    @torch.no_grad()
    def run(self, image: np.ndarray) -> Detections:
        shape = image.shape[:2]
        results = dict(img=image, img_shape=shape, ori_shape=shape, scale_factor=(1, 1))
        item = self._pack(run_unmoved(results, self._steps))
        with self._context():
            (sample,) = self.model.test_step(pseudo_collate([item]))
        found = sample.pred_instances.cpu().numpy()
        return Detections(found.bboxes, found.labels, found.scores)


def _is_export(meta: dict) -> bool:
    return "dataset_meta" in meta and "iter" not in meta


def read_config(config: str | Path | Config | None) -> Config | None:
    """The config in a file, or with a shipped name, that the user gave."""
    return Config.fromfile(find_config(config)) if isinstance(config, str | Path) else config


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
