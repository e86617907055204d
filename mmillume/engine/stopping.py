"""Letting Ctrl-C and SIGTERM end a run between two steps, where it can be saved."""

import signal
import threading
import time
from typing import Any

import torch
from mmengine.dist import all_reduce, get_comm_device, get_world_size

SIGNALS = (signal.SIGINT, signal.SIGTERM)
_REPEAT_AFTER = 1  # second; a launcher passes on a signal that this process has had already
_GPU_STEPS = 10  # between two polls of the other ranks, each of which waits for the device


class StopRequest:
    """Within its block, the first signal is only noted. A later Ctrl-C interrupts at once."""

    def __init__(self) -> None:
        self.signal, self._since = 0, 0.0
        self._handlers: dict[int, Any] = {}

    def __enter__(self) -> "StopRequest":
        if threading.current_thread() is threading.main_thread():  # no other may set a handler
            self._handlers = {number: signal.signal(number, self._note) for number in SIGNALS}
        return self

    def __exit__(self, *error: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def _note(self, number: int, frame: object) -> None:
        if not self.signal:
            self.signal, self._since = number, time.monotonic()
        elif number == signal.SIGINT and time.monotonic() > self._since + _REPEAT_AFTER:
            raise KeyboardInterrupt

    def agreed(self, step: int) -> int:
        """The signal that any rank has had, or 0. All ranks get the same answer after a step."""
        if get_world_size() == 1:
            return self.signal
        if get_comm_device().type != "cpu" and step % _GPU_STEPS:
            return 0
        number = torch.tensor([self.signal])
        all_reduce(number, "max")
        return int(number)
