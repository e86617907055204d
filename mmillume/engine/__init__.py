"""The runner, its loop and its checkpoints. Importing this package registers them."""

from mmillume.engine.loop import UDATrainLoop
from mmillume.engine.runner import UDARunner

__all__ = ["UDARunner", "UDATrainLoop"]
