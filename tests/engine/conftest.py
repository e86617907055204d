import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from mmengine.hooks import Hook


@pytest.fixture(scope="session")
def train(run_config, on_cpu):
    """Train in a folder, given overrides, and return the runner.

    ``each_step(runner, step, batch)`` is called before each step, which counts from 1.
    """

    def run(folder, overrides=None, each_step=lambda *_: None):
        class Spy(Hook):
            def before_train_iter(self, runner, batch_idx, data_batch):
                each_step(runner, batch_idx + 1, data_batch)

        return on_cpu(run_config(folder, overrides), "train", Spy())[0]

    return run


@pytest.fixture(scope="session")
def logged():
    """Read one scalar of a run folder's logs, as a dict by step."""

    def read(folder, name):
        files = sorted(Path(folder).glob("*/vis_data/scalars.json"))
        lines = [json.loads(line) for file in files for line in file.read_text().splitlines()]
        return {line["step"]: line[name] for line in lines if name in line}

    return read


@pytest.fixture
def start_python():
    """Start a script in a process of its own, on the CPU, given its arguments and variables."""
    started = []

    def start(script, *arguments, **variables):
        threads = str(torch.get_num_threads())  # the order of sums depends on it
        environment = {**os.environ, "CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": threads}
        command = [sys.executable, "-c", script, *map(str, arguments)]
        started.append(subprocess.Popen(command, env=environment | variables))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()
