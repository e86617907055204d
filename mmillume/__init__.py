"""Unsupervised domain-adaptive object detection for MMDetection.

``mmillume.adapt(...)`` trains a detector from folders, and ``mmillume.load(path)`` opens one.
``import mmillume.plugin`` registers the package's parts with MMDetection. Every Python process
imports this file at start-up (see ``compat.startup``), so it imports nothing until it is asked.
"""

__version__ = "0.1.0"

_FUNCTIONS = {"adapt": "mmillume.workflow.adapt", "load": "mmillume.inference.model"}

TYPE_CHECKING = False  # type checkers know this name, and importing it would take time
if TYPE_CHECKING:
    from mmillume.inference.model import load as load
    from mmillume.workflow.adapt import adapt as adapt


def __getattr__(name: str) -> object:
    if name not in _FUNCTIONS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from importlib import import_module

    return getattr(import_module(_FUNCTIONS[name]), name)


def __dir__() -> list[str]:
    return [*globals(), *_FUNCTIONS]
