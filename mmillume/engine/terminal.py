"""The little that a run prints. All else goes to its log file."""

import logging
import re
import sys
import time
import warnings
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tqdm import tqdm

_MAX_WARNINGS = 10
_LINES = 10  # of progress, where the output is no terminal
_FIRST_LINE_AFTER = 3  # seconds
# MMEngine's warnings that no user can act on.
_IDLE = re.compile(r"will be deprecated|is the alias of|The prefix is not set|is skipped since its")


class Terminal(logging.Handler):
    """Prints warnings, and the lines that were logged with ``extra=SHOWN``."""

    def __init__(self, level: int | str) -> None:
        super().__init__(level)
        self.shows_all = self.level <= logging.DEBUG
        self._warned: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        text = record.getMessage()
        if record.levelno < logging.WARNING:
            if self.shows_all or getattr(record, "shown", False):
                _write(text)
        elif text not in self._warned and len(self._warned) <= _MAX_WARNINGS:
            self._warned.add(text)
            more = len(self._warned) > _MAX_WARNINGS
            _write(f"WARNING: {'the log has more warnings.' if more else text}")


def worth_logging(record: logging.LogRecord) -> bool:
    """``paramwise_cfg`` alone would log three lines for each parameter."""
    text = str(record.msg)
    idle = record.levelno == logging.WARNING and _IDLE.search(text)
    return not (idle or text.startswith("paramwise_options"))


@contextmanager
def library_warnings_logged(logger: logging.Logger) -> Iterator[None]:
    """Within the block, Python warnings from installed packages go to the log file."""
    show = warnings.showwarning

    def divert(message: Any, category: type[Warning], file: str, *rest: Any) -> None:
        if re.search(r"[/\\](site|dist)-packages[/\\](?!mmillume)", file):
            logger.info(f"{category.__name__} in {file}: {message}")
        else:
            show(message, category, file, *rest)

    warnings.showwarning = divert  # type: ignore[assignment]
    try:
        yield
    finally:
        warnings.showwarning = show


class Progress:
    """A bar with the time left; or, in a file or a notebook, a line for each tenth of the run."""

    def __init__(self, title: str, done: int, total: int, shown: bool = True) -> None:
        self.title, self.total, self.shown = title, total, shown and done < total
        self._start, self._printed = time.monotonic(), -1
        self._recent = deque([(done, self._start)], maxlen=50)
        self._first = done + 1
        self._bar = tqdm(
            desc=title,
            initial=done,
            total=total,
            disable=None if self.shown else True,
            bar_format="{desc} {bar} {n:,}/{total:,}{postfix}",
            dynamic_ncols=True,
        )

    def update(self, done: int, burn_in: bool = False) -> None:
        """``burn_in`` says that later steps will be slower, as they run the teacher too."""
        now = time.monotonic()
        step, then = self._recent[0]
        left = tqdm.format_interval((self.total - done) * (now - then) / (done - step))
        if done == self._first:  # it warms up, and says little about the others
            self._recent.clear()
        self._recent.append((done, now))
        if done == self.total:
            note = f"took {tqdm.format_interval(now - self._start)}"
        else:
            note = f"{'at least ' * burn_in}{left} left"
        tenth = done * _LINES // self.total
        ready = done == self.total or (done > self._first and now > self._start + _FIRST_LINE_AFTER)
        if not self._bar.disable:
            self._bar.set_postfix_str(note, refresh=False)
            self._bar.update()
        elif self.shown and ready and tenth > self._printed:
            self._printed = tenth
            _write(f"{self.title}: step {done:,} of {self.total:,}, {note}")

    def close(self) -> None:
        self._bar.close()


def describe_scores(metrics: dict[str, Any]) -> list[str]:
    """The overall scores in a line, and each class's AP50 in another."""
    numbers = {name: value for name, value in metrics.items() if isinstance(value, float)}
    each = {name[5:]: value for name, value in numbers.items() if name.startswith("AP50/")}
    overall = {name: value for name, value in numbers.items() if "AP50/" not in name}
    overall = {k: v for k, v in overall.items() if not k.startswith(("precision/", "recall/"))}
    lines = [
        "  ".join(f"{name}: {value:.{1 if value > 1 else 3}f}" for name, value in overall.items())
    ]
    if len(each) > 1:
        lines.append(f"By class: {', '.join(f'{name} {v:.1f}' for name, v in each.items())}")
    return lines


def _write(line: str) -> None:
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    tqdm.write(line.encode(encoding, "backslashreplace").decode(encoding))
    sys.stdout.flush()
