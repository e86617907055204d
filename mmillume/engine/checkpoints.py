"""Checkpoints that hold only tensors and plain values, and are whole or absent."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmdet.registry import HOOKS, MODELS
from mmengine import Config
from mmengine.dist import is_main_process
from mmengine.hooks import Hook
from mmengine.registry import init_default_scope

from mmillume import __version__
from mmillume.compat.cards import check_card
from mmillume.compat.config_data import parse_config
from mmillume.compat.safe_config import safe_config
from mmillume.engine.same_settings import check_settings
from mmillume.engine.work_dir import point_to
from mmillume.errors import UserError
from mmillume.outputs import written_by
from mmillume.paths import atomic_write, find_checkpoint, run_checkpoints

FORMAT_VERSION = 1


def write_checkpoint(path: str | Path, checkpoint: dict) -> None:
    """Stamp ``checkpoint["meta"]`` with the format version, and save it in one piece."""
    checkpoint = _plain(checkpoint, {})
    checkpoint["meta"].update(format_version=FORMAT_VERSION, mmillume_version=__version__)
    for key, value in checkpoint["state_dict"].items():
        if not value.isfinite().all():
            raise UserError(f"{path} was not written, because {key} is not finite.")
    try:
        with atomic_write(path) as partial, partial.open("wb") as file:
            torch.save(checkpoint, file)
    except (OSError, RuntimeError) as error:  # torch reports a failed write as a RuntimeError
        raise UserError(
            f"Could not write {path} ({error.__context__ or error}). Earlier checkpoints are "
            "intact: free some space, then continue with --resume."
        ) from error


def read_checkpoint(path: str | Path) -> dict:
    """Load a checkpoint, or a run's last, onto the CPU without running any code from it."""
    path = find_checkpoint(path)
    try:
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # the unpickler fails in many ways on a file that is not its own
        reason = error.strerror if isinstance(error, OSError) else "damaged, or holds objects"
        raise UserError(f"Cannot read the checkpoint {path}: {reason}.") from error
    if not isinstance(checkpoint, dict):
        raise UserError(f"{path} is not a checkpoint: it holds a {type(checkpoint).__name__}.")
    if "state_dict" not in checkpoint:
        checkpoint = {"state_dict": checkpoint}
    version = checkpoint.setdefault("meta", {}).get("format_version", FORMAT_VERSION)
    if version > FORMAT_VERSION:
        raise UserError(f"{path} has format {version}, from a later mmillume. Upgrade to open it.")
    return checkpoint


def stored_config(checkpoint: dict, origin: object = "the checkpoint") -> Config:
    """A checkpoint's config, read as data: building from it runs and imports nothing of its own."""
    if "cfg" not in checkpoint["meta"]:
        raise UserError(f"{origin} holds no config. Give the model's config file with --config.")
    return safe_config(parse_config(checkpoint["meta"]["cfg"], origin), origin)


def load_model(
    path: str | Path, config: Config | None = None, device: str | torch.device = "cpu"
) -> tuple[Any, Config]:
    """A checkpoint's model in evaluation mode, and its config: by default, the one stored in it.

    The model's ``meta`` is the checkpoint's.
    """
    checkpoint = read_checkpoint(path)
    if config is None:
        config = stored_config(checkpoint, path)
    else:
        check_trained_as(checkpoint, config, path)
    check_card(torch.device(device))
    init_default_scope("mmdet")
    model = MODELS.build(config.model)
    model.load_state_dict(checkpoint["state_dict"], strict=False)  # the model checks the keys
    model.meta = checkpoint["meta"]
    return model.to(device).eval(), config


def check_trained_as(checkpoint: dict, config: Config, origin: object) -> None:
    """Refuse weights that were trained with other anchors or input: their shapes may well fit."""
    try:
        saved = parse_config(checkpoint["meta"]["cfg"], origin)["model"]
    except (KeyError, UserError):  # bare weights say nothing about their training
        return
    check_settings(saved, config.model, origin)


def _plain(value: Any, copies: dict) -> Any:
    if isinstance(value, torch.Tensor):  # one copy of the weights that teacher and student share
        place = value.device, value.data_ptr(), value.dtype, value.shape, value.stride()
        if place not in copies:
            copies[place] = value.detach().cpu()
        return copies[place]
    if isinstance(value, (np.ndarray, np.generic)):
        return value.tolist()
    if isinstance(value, Mapping):
        return {_plain(key, copies): _plain(item, copies) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return (list if isinstance(value, list) else tuple)(_plain(x, copies) for x in value)
    if value is None or type(value) in (bool, int, float, str):
        return value
    raise TypeError(f"A checkpoint holds only tensors and plain values, not {type(value)}.")


@HOOKS.register_module()
class SafeCheckpointHook(Hook):
    """Saves every ``interval`` steps and at the end, and only then removes old checkpoints.

    The default interval is a fifth of the run, and at most 5,000 steps. A negative
    ``max_keep_ckpts`` keeps all. The steps in ``at`` are saved as well, and never removed.
    """

    priority = "VERY_LOW"

    def __init__(
        self, interval: int | None = None, max_keep_ckpts: int = 5, at: Sequence[int] = ()
    ) -> None:
        self.interval, self.max_keep_ckpts, self.at = interval, max_keep_ckpts, set(at)
        self._saved = 0

    def after_train_iter(self, runner: Any, *args: Any, **kwargs: Any) -> None:
        step = runner.iter + 1
        interval = self.interval or min(5000, math.ceil(runner.max_iters / 5))
        if step % interval == 0 or step == runner.max_iters or step in self.at:
            self.save(runner, step)

    def save(self, runner: Any, step: int) -> None:
        """Save the run as it is after ``step``, unless that has been done."""
        if not is_main_process() or step == self._saved:
            return
        path, self._saved = Path(runner.work_dir, f"iter_{step}.pth"), step
        runner.save_checkpoint(path.parent, path.name, {"iter": step})
        point_to(path)
        runner.logger.info(f"Saved {path}")
        if self.max_keep_ckpts > 0:
            saved, chosen = run_checkpoints(path.parent), {f"iter_{n}.pth" for n in self.at}
            earlier = [old for old in saved[: saved.index(path) + 1] if old.name not in chosen]
            for old in filter(written_by, earlier[: -self.max_keep_ckpts]):
                old.unlink()
