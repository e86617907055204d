"""Mends the ``mim`` command. Nothing but that command imports this module.

On Ctrl-C it would kill a tool within a quarter of a second, before the run is saved. It would
leave one running after SIGTERM, and follow a tool's one line of error with its own traceback.
From click 8.3 on, it takes an omitted option such as ``--srun-args`` for a value, and crashes.
"""

import os
import signal
import subprocess
import sys
from typing import Any

from mim.click import CustomCommand

_TOOLS = os.path.join("mmillume", ".mim", "tools", "")
_check_call = subprocess.check_call
_parse_args = CustomCommand.parse_args


def amend() -> None:
    subprocess.check_call = check_call  # type: ignore[assignment]
    CustomCommand.parse_args = parse_args


def parse_args(command: Any, context: Any, arguments: list[str]) -> list[str]:
    """mim's own, with None for each omitted option."""
    rest = _parse_args(command, context, arguments)
    context.params |= {k: None for k, v in context.params.items() if type(v).__name__ == "Sentinel"}
    return rest


def check_call(command: Any, **options: Any) -> int:
    """``subprocess.check_call``. For our tools, it passes signals on and exits as they do."""
    if not any(_TOOLS in str(part) for part in command):
        return _check_call(command, **options)
    with subprocess.Popen(command, **options) as child:
        # A terminal's Ctrl-C has reached srun already, which takes a second one as "kill".
        interrupt = signal.SIG_IGN if command[0] == "srun" else lambda n, _: child.send_signal(n)
        signal.signal(signal.SIGINT, interrupt)
        signal.signal(signal.SIGTERM, lambda *_: child.terminate())
    if child.returncode:
        sys.exit(child.returncode if child.returncode > 0 else 128 - child.returncode)
    return 0
