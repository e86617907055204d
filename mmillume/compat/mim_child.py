"""Makes the ``mim`` command a good parent to our tools.

On Ctrl-C it would kill a tool within a quarter of a second, before the run is saved. It would
leave one running after SIGTERM, and follow a tool's one line of error with its own traceback.
"""

import os
import signal
import subprocess
import sys
from typing import Any

_TOOLS = os.path.join("mmillume", ".mim", "tools", "")
_check_call = subprocess.check_call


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
