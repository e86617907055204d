"""What the user is told when a run cannot go on. This imports no torch."""

import os
import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

SHOWN = {"shown": True}  # as a log record's ``extra``, it puts the line on the terminal too

# The part of the config that a function of the runner is building.
_PARTS = {
    "build_model": "model",
    "build_train_loop": "train_cfg",
    "build_dataloader": "data loaders",
    "build_optim_wrapper": "optim_wrapper",
    "build_param_scheduler": "param_scheduler",
    "build_evaluator": "evaluator",
    "build_visualizer": "visualizer",
    "register_hooks": "hooks",
    "recipe": "recipe",
}


class UserError(ValueError):
    """Bad input. The message names the cause and the remedy; tools print it without a traceback."""


class Interrupted(KeyboardInterrupt):
    """Ctrl-C or SIGTERM has ended a run, after it was saved. The message says how to go on."""

    def __init__(self, message: str, signal: int = 2) -> None:
        super().__init__(message)
        self.signal = signal


@contextmanager
def one_line() -> Iterator[None]:
    """Turn any error into a ``UserError``: a config can make any library raise anything.

    With ``MMILLUME_TRACEBACK`` set, errors pass unchanged.
    """
    try:
        yield
    except Exception as error:
        if isinstance(error, UserError) or os.environ.get("MMILLUME_TRACEBACK"):
            raise
        cause = error.__cause__ if isinstance(error.__cause__, ImportError) else error
        if isinstance(cause, ImportError) and cause.name == "cv2":
            raise cause from None  # ``run_tool`` knows the remedy
        if place := _place(error):
            raise UserError(f"{place}: {_reason(cause)}.") from error
        raise UserError(
            f"{type(cause).__name__}: {_reason(cause)}. If the config is not the cause, "
            "MMILLUME_TRACEBACK=1 shows where this happened."
        ) from error


def _place(error: Exception) -> str | None:
    """The innermost config file, or part of the config, that was being read."""
    place, files = None, set()
    for frame, line in traceback.walk_tb(error.__traceback__):
        name, file = frame.f_code.co_name, frame.f_code.co_filename
        if name in ("fromfile", "_file2dict") and "filename" in frame.f_locals:
            path = str(frame.f_locals["filename"])
            if os.path.isfile(path):
                place = f"In {path}"
                files.add(os.path.abspath(path))
        elif file in files:
            place = f"In {file}, line {line}"
        elif name == "merge_from_dict":
            place = "In --cfg-options"
        elif name in _PARTS:
            place = f"In the config's {_PARTS[name]}"
    return place


def _reason(error: BaseException) -> str:
    if isinstance(error, SyntaxError) and error.lineno:
        return f"{error.msg} at line {error.lineno}"
    text = str(error.args[0] if isinstance(error, KeyError) and error.args else error).strip()
    if isinstance(error, KeyError) and " " not in text:
        return f"the key {text!r} is missing"
    if found := re.match(r"(\S+) is not in the \S+ registry", text):
        return f"there is no type {found[1]!r}. A module of your own goes in custom_imports"
    if found := re.search(
        r"(\w+)(?:\.__init__)?\(\) got an unexpected keyword argument (\S+')", text
    ):
        return f"{found[1]} has no setting {found[2]}"
    if "Original Traceback" in text:  # from a loader's worker
        text = text.splitlines()[-1]
    text = text or f"`{traceback.extract_tb(error.__traceback__)[-1].line}` failed"
    return " ".join(text.split()).rstrip(".")[:500]
