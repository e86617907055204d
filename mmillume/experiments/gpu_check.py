"""Running all that only a GPU can show, within a time limit. This imports no torch."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from mmillume.outputs import stamp
from mmillume.paths import atomic_write

# The stages of ``gpu_stages``, and their shares of the time. What one leaves goes to the rest.
STAGES = {"self_checks": 1, "vgg": 3, "memory": 3, "tests": 3, "families": 3}
SECONDS = 520
NO_GPU = "There is no GPU that torch can use. --rehearse tries the check itself on a CPU."
_WORKER = [sys.executable, "-m", "mmillume.experiments.gpu_stages"]
_TAIL = 3000  # characters of a failed stage's output


def gpu_check(out: str | Path, rehearse: bool, only: list[str], seconds: float = SECONDS) -> bool:
    """Run the stages, each in a process of its own, and return whether all passed.

    ``out`` is written anew after each stage, and a failure does not stop the rest.
    """
    shares = {name: share for name, share in STAGES.items() if name in (only or STAGES)}
    stages: dict[str, Any] = {name: {"status": "not run"} for name in shares}
    end = time.monotonic() + seconds
    for name in stages:
        limit = (end - time.monotonic()) * shares[name] / sum(shares.values())
        del shares[name]
        stages[name] = result = _run_stage(name, rehearse, limit)
        with atomic_write(out) as file:
            report = {"about": stamp("gpu_check"), "rehearsal": rehearse, "stages": stages}
            file.write_text(json.dumps(report, indent=2) + "\n")
        print(f"{name}: {result['status']} in {result['seconds']:.0f} s", flush=True)
        for case, found in result["cases"].items():
            print(f"  {case}: {found.get('error') or found['summary']}", flush=True)
        if NO_GPU in str(result["cases"]):
            break
    return all(stage["status"] == "passed" for stage in stages.values())


def _run_stage(name: str, rehearse: bool, limit: float) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        log, cases, start = Path(folder, "log"), Path(folder, "cases.json"), time.monotonic()
        settings = {"HF_HUB_OFFLINE": "1", "MMILLUME_CACHE_DIR": folder, "TMPDIR": folder}
        with log.open("wb") as output:
            process = subprocess.Popen(
                [*_WORKER, name, str(cases), *["--rehearse"] * rehearse],
                stdout=output,
                stderr=subprocess.STDOUT,
                env=os.environ | settings | ({"CUDA_VISIBLE_DEVICES": ""} if rehearse else {}),
                start_new_session=True,
            )
        try:
            status = "failed" if process.wait(limit) else "passed"
        except subprocess.TimeoutExpired:
            status = "timed out"
        finally:
            _end(process)
        result = {"status": status, "seconds": round(time.monotonic() - start, 1)}
        result["cases"] = json.loads(cases.read_text()) if cases.exists() else {}
        if status != "passed":
            result["output"] = log.read_text(errors="replace")[-_TAIL:]
        return result


def _end(process: subprocess.Popen) -> None:
    """End a stage and its loaders' workers."""
    if sys.platform == "win32":
        process.kill()
    else:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    process.wait()
