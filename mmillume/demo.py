"""The demo: train a source-only and an adapted detector on rendered streets, and compare them."""

import copy
from pathlib import Path
from typing import Any, NamedTuple

from mmdet.registry import RUNNERS
from mmengine import Config
from mmengine.runner import TestLoop
from PIL.Image import Image

from mmillume.cli import apply_options
from mmillume.datasets.base import ImageFiles
from mmillume.datasets.drawing import grid, save_picture
from mmillume.inference.drawing import draw_detections
from mmillume.inference.predictor import Predictor
from mmillume.paths import CONFIGS

_RECIPES = {"source-only": "source-only_demo", "adapted": "illume_demo"}
_SHOWN = 3  # the picture has the first test scenes, not a selection


class Outcome(NamedTuple):
    """One model's run folder, and its AP50 on the same unseen streets in each weather."""

    folder: Path
    clear: float
    foggy: float


def run_demo(
    folder: Path, seed: int = 0, steps: int | None = None, options: dict | None = None
) -> dict[str, Outcome]:
    """Train both models under ``folder``, print their scores and draw ``detections.jpg`` there."""
    outcomes = {}
    for name, recipe in _RECIPES.items():
        config = apply_options(_configure(recipe, folder, seed, steps), options or {})
        config.update(title=f"Training the {name} model", log_level="WARNING")
        runner = RUNNERS.build(config)
        runner.train()
        loaders = [_test_loader(config, fog) for fog in (False, True)]
        loops = [TestLoop(runner, loader, config.test_evaluator) for loader in loaders]
        scores = [loop.run()["AP50"] for loop in loops]
        outcomes[name] = Outcome(Path(config.work_dir), *scores)

    clear, foggy = (loop.dataloader.dataset for loop in loops)
    print(f"\nAP50 on {len(foggy)} unseen streets, seed {seed}")
    print(f"{'':<12}{'clear (source)':>16}{'fog (target)':>14}")
    for name, outcome in outcomes.items():
        print(f"{name:<12}{outcome.clear:>16.1f}{outcome.foggy:>14.1f}")
    picture = folder / "detections.jpg"
    _draw(outcomes, clear, foggy, picture)
    print(f"\nLook at the detections in {picture}. The logs and checkpoints are beside it.")
    return outcomes


def _configure(recipe: str, folder: Path, seed: int, steps: int | None) -> Config:
    config = Config.fromfile(CONFIGS / "demo" / f"{recipe}.py")
    config.work_dir = str(folder / recipe)
    config.randomness.seed = seed
    config.train_cfg.max_iters = steps or config.train_cfg.max_iters
    config.val_dataloader = config.val_evaluator = config.val_cfg = None
    return config


def _test_loader(config: Config, fog: bool) -> Any:
    loader = copy.deepcopy(config.test_dataloader)
    loader.dataset.scenes.fog = fog
    return loader


def _draw(outcomes: dict[str, Outcome], clear: ImageFiles, foggy: ImageFiles, path: Path) -> None:
    baseline, adapted = outcomes.values()
    columns = {
        f"Source-only, clear: {baseline.clear:.1f} AP50": (Predictor(baseline.folder), clear),
        f"Source-only, fog: {baseline.foggy:.1f} AP50": (Predictor(baseline.folder), foggy),
        f"Adapted, fog: {adapted.foggy:.1f} AP50": (Predictor(adapted.folder), foggy),
    }

    def tile(predictor: Predictor, scenes: ImageFiles, index: int) -> Image:
        image = scenes.read(index)
        return draw_detections(image, predictor(image), predictor.classes)

    rows = [[tile(*column, index) for column in columns.values()] for index in range(_SHOWN)]
    save_picture(grid(rows, list(columns)), path)
