"""The built wheel, used from outside the checkout through mim and MMDetection's functions."""

import json
import os
import re
import signal
import site
import subprocess
import sys
import venv
from pathlib import Path
from zipfile import ZipFile

import pytest

pytestmark = pytest.mark.wheel

CHECKOUT = Path(__file__).parents[1]
SHORT = {
    "train_dataloader.dataset.source.scenes.count": 8,
    "train_dataloader.dataset.target.scenes.count": 8,
    "val_dataloader.dataset.scenes.count": 8,
    "test_dataloader.dataset.scenes.count": 8,
}
OPTIONS = ["--cfg-options", *(f"{key}={value}" for key, value in SHORT.items())]

# Nothing here imports mmillume before MMDetection, as in a script written for stock models.
INFERENCE = """
import json, sys
from mmdet.apis import DetInferencer, inference_detector, init_detector

checkpoint, image, *configs = sys.argv[1:]
results = []
for config in configs:
    found = inference_detector(init_detector(config, checkpoint, device="cpu"), image)
    results.append(found.pred_instances.bboxes.tolist())
for config in [*configs, None]:
    inferencer = DetInferencer(config, checkpoint, device="cpu", show_progress=False)
    results.append(inferencer(image)["predictions"][0]["bboxes"])
with open("found.json", "w") as file:
    json.dump({"package": sys.modules["mmillume"].__file__, "boxes": results}, file)
"""


class Install:
    """An environment with the wheel's mmillume, this one's other packages, and no compiler."""

    def __init__(self, root):
        self.folder, self.python = root / "elsewhere", root / "venv/bin/python"
        self.folder.mkdir()
        (self.folder / "mine.py").write_text("_base_ = 'mmillume::demo/illume_demo.py'\n")
        build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", root, CHECKOUT]
        subprocess.run(build, check=True)  # by way of the source archive
        (self.wheel,) = root.glob("*.whl")
        venv.create(root / "venv", symlinks=True)
        pip = [sys.executable, "-m", "pip", "--python", self.python]
        subprocess.run([*pip, "install", "--no-deps", "--no-index", self.wheel], check=True)
        (packages,) = root.glob("venv/lib/python*/site-packages")
        self.package = packages / "mmillume"
        # A path line does not run the .pth files there, so the checkout stays out of sight.
        lines = [*site.getsitepackages(), "import _distutils_hack; _distutils_hack.add_shim()"]
        (packages / "others.pth").write_text("\n".join(lines))
        self.options = dict(
            cwd=self.folder,
            env={**os.environ, "PATH": str(self.python.parent), "PYTHONPATH": ""},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def run(self, *arguments):
        result = subprocess.run([self.python, *arguments], **self.options)
        assert result.returncode == 0, result.stdout
        noise = r".*WARNING: (?!no boxes).*|.*registry.*"
        if "-c" not in arguments:  # MMDetection's own inference warns of its visualizer
            noise += "|.*Warning.*"
        assert not re.findall(noise, result.stdout)
        return result.stdout

    def mim(self, *arguments):
        return self.run("-m", "mim", *arguments)


def scores(log):
    return [round(float(score), 1) for score in re.search(r"AP50: (\S+) +AP: (\S+)", log).groups()]


@pytest.fixture(scope="module")
def install(tmp_path_factory):
    return Install(tmp_path_factory.mktemp("wheel"))


@pytest.fixture(scope="module")
def trained(install):
    """The checkpoint and the scores of a short run on the shipped config, named alone."""
    log = install.mim("train", "mmillume", "illume_demo.py", *OPTIONS, "train_cfg.max_iters=150")
    assert str(install.package) in log and len(log.splitlines()) < 60
    assert scores(log)[0] > 0
    return "work_dirs/illume_demo/iter_150.pth", scores(log)


def test_the_wheel_holds_every_file_of_the_product(install):
    with ZipFile(install.wheel) as wheel:
        names = {name.replace("mmillume/.mim/", "") for name in wheel.namelist()}
    folders = (CHECKOUT / name for name in ("mmillume", "configs", "tools"))
    files = [path for folder in folders for path in folder.rglob("*.*") if path.suffix != ".pyc"]
    wanted = {path.relative_to(CHECKOUT).as_posix() for path in files}
    assert {n for n in names if ".dist-info" not in n} == {
        *wanted,
        "mmillume.pth",
        "model-index.yml",
    }


def test_mim_trains_a_users_config(install):
    install.mim("train", "mmillume", "mine.py", *OPTIONS, "train_cfg.max_iters=4")
    assert (install.folder / "work_dirs/mine/iter_4.pth").exists()


@pytest.mark.parametrize("package, config", [("mmillume", "illume_demo.py"), ("mmdet", "mine.py")])
def test_mim_test_repeats_the_runs_scores(install, trained, package, config):
    checkpoint, expected = trained
    log = install.mim("test", package, config, "--checkpoint", checkpoint, *OPTIONS)
    assert scores(log) == pytest.approx(expected, abs=0.11)


def test_mim_and_the_command_find_the_tools(install):
    assert re.search(r"mmillume +0\.", install.mim("list"))
    assert "check_data" in install.run(install.python.with_name("mmillume"))
    assert "8 images" in install.mim("run", "mmillume", "check_data", "mine.py", *OPTIONS)


def test_mmdets_inference_functions_agree(install, trained):
    image = min(install.folder.glob("data/demo/foggy*/images/*.jpg"))
    shipped = install.package / ".mim/configs/demo/illume_demo.py"
    install.run("-c", INFERENCE, trained[0], image, shipped, "mine.py")
    found = json.loads((install.folder / "found.json").read_text())
    assert Path(found["package"]).parent == install.package
    assert found["boxes"][0]
    assert found["boxes"] == found["boxes"][:1] * 5


def test_mim_waits_for_a_run_to_save_on_ctrl_c(install):
    command = [install.python, "-m", "mim", "train", "mmillume", "mine.py", "--work-dir", "cut"]
    with subprocess.Popen([*command, *OPTIONS], **install.options, start_new_session=True) as mim:
        next(line for line in mim.stdout if " left" in line)
        os.killpg(mim.pid, signal.SIGINT)
        rest = mim.stdout.read()
    assert mim.returncode == 130 and "--resume" in rest and "Traceback" not in rest
    [step] = re.findall(r"saved after step (\d+)", rest)
    assert (install.folder / f"cut/iter_{step}.pth").exists()


def test_the_documented_slurm_command_reaches_srun(install):
    srun = install.python.with_name("srun")
    srun.write_text('#!/bin/sh\necho "srun got $*"\n')
    srun.chmod(0o755)
    page = (CHECKOUT / "docs/training.md").read_text()
    [command] = re.findall(r"^mim (train .*--launcher slurm[^#\n]*)", page, re.MULTILINE)
    log = install.mim(*command.replace("CONFIG", "mine.py").split())
    assert re.search(r"srun got -p NAME .*train\.py mine\.py --launcher slurm", log)
