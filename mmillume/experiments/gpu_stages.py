"""The stages of ``gpu_check``. A rehearsal takes the same path on a CPU, at tiny sizes."""

import gc
import json
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from mmengine import Config

from mmillume.configure.new_config import make_config
from mmillume.configure.options import Options
from mmillume.experiments.benchmark import variant
from mmillume.experiments.benchmark_images import use_made_up_images, write_images
from mmillume.experiments.gpu_check import NO_GPU
from mmillume.experiments.timing import measure
from mmillume.models.vgg import fusion_problem
from mmillume.ops.nms import triton_problem
from mmillume.ops.self_check import describe
from mmillume.paths import atomic_write, find_config

Cases = dict[str, Callable[[], dict[str, Any]]]  # each returns its findings, with a "summary"
CARD_GIB = 7.0  # what torch can have of an 8 GB card, beside CUDA's context and a display
VGG_TARGET_MS = 16  # on an H100
RECIPES = ("illume-plus_small", "illume-plus_r50-fpn")
FAMILIES = {
    "two-stage": "faster-rcnn_r50_fpn_1x_coco",
    "dense": "rtmdet_tiny_8xb32-300e_coco",
    "query-based": "dino-4scale_r50_8xb2-12e_coco",
}
_TINY = (64, 64)


class Failed(Exception):
    """A case ran, but what it found is wrong."""


def self_checks(rehearse: bool) -> Cases:
    device = torch.device("cpu" if rehearse else "cuda")

    def check(problem: Callable[[torch.device], str | None]) -> dict[str, Any]:
        found = problem(device)
        if bool(found) != rehearse:
            raise Failed(found or "It passed on a CPU, where the kernel cannot run.")
        name = "a CPU" if rehearse else torch.cuda.get_device_name()
        summary = f"{'left out' if found else 'equals the plain path'} on {name}"
        return {"summary": summary, "torch": str(torch.__version__)}

    return {"nms": partial(check, triton_problem), "convolution": partial(check, fusion_problem)}


def vgg(rehearse: bool) -> Cases:
    def run(column: str) -> dict[str, Any]:
        config = Config.fromfile(find_config("illume_vgg16_cityscapes-to-foggy"))
        if rehearse:
            config.model.roi_head.bbox_head.fc_out_channels = 16
        found = _train(config, (2048, 1024), 1 if rehearse else 40, rehearse, column)
        if column == "ours" and not rehearse:
            if "CUDA graph" not in found["fast_path"].partition("Not in use")[0]:
                raise Failed(found["fast_path"])
            found["meets_h100_target"] = found["ms"] <= VGG_TARGET_MS
        return found

    return {column: partial(run, column) for column in ("ours", "stock_tuned", "stock")}


def memory(rehearse: bool) -> Cases:
    """Each recipe within ``CARD_GIB``, as on a recent card (bf16) and on a T4 (float32)."""
    if not rehearse:
        total = torch.cuda.get_device_properties(0).total_memory
        torch.cuda.set_per_process_memory_fraction(min(1.0, CARD_GIB * 2**30 / total))

    def run(recipe: str, bf16: bool) -> dict[str, Any]:
        config = Config.fromfile(find_config(recipe))
        config.merge_from_dict({"model.speed.bf16": bf16})
        found = _train(config, (1000, 600), 1 if rehearse else 4, rehearse, crowd=2000)
        found["summary"] += f", in {found['parts']} parts"
        return found

    return {
        f"{recipe} in {'bf16' if bf16 else 'float32'}": partial(run, recipe, bf16)
        for recipe in RECIPES[: 1 if rehearse else None]
        for bf16 in (True, False)[rehearse:]
    }


def tests(rehearse: bool) -> Cases:
    def run() -> dict[str, Any]:
        folder = Path.cwd() / "tests"
        if not (folder / "ops").is_dir():
            raise Failed("The tests need a checkout of mmillume: run `make gpu-check` in one.")
        command = [sys.executable, "-m", "pytest", "-q", "-m", "gpu", "--tb=short", str(folder)]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        print(done.stdout, done.stderr)
        summary = (done.stdout.strip() or "pytest did not start").splitlines()[-1]
        if done.returncode:
            raise Failed(summary)
        return {"summary": summary}

    return {"pytest -m gpu": run}


def families(rehearse: bool) -> Cases:
    """The config that ``new_config --model`` writes, for one detector of each family."""

    def run(model: str) -> dict[str, Any]:
        with tempfile.TemporaryDirectory() as folder:
            labels = write_images(Path(folder), [_TINY], ("a", "b"))
            text = make_config(Options(labels, folder, folder, model=model)).text
        return _train(Config.fromstring(text, ".py"), (1000, 600), 1 if rehearse else 3, rehearse)

    return {name: partial(run, model) for name, model in FAMILIES.items()}


def _train(
    config: Config,
    size: tuple[int, int],
    steps: int,
    rehearse: bool,
    column: str = "ours",
    crowd: int = 0,
) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        if rehearse:
            size, config.train_dataloader.batch_size = (224, 224), 2
            config.train_dataloader.dataset.source.pipeline[1].update(short_side=224, enlarge=False)
        use_made_up_images(config, [size], Path(folder), crowd)
        chosen = variant(config, column)
        assert chosen is not None
        found = measure(chosen, steps, f"{folder}/run", fast=column == "ours")
    held = found.get("reserved_gib", found["peak_gib"])
    summary = f"{found['ms']:.1f} ms a step ({found['alone_ms']:.1f} alone), {held:.1f} GiB"
    return {"summary": summary, **found}


def run_cases(cases: Cases, out: str | Path) -> bool:
    """Write each case's findings or error to ``out`` as it ends. Returns whether all passed."""
    results: dict[str, dict[str, Any]] = {}
    for name, case in cases.items():
        try:
            results[name] = case()
        except Exception as error:
            traceback.print_exc()
            results[name] = {"error": str(error) if isinstance(error, Failed) else describe(error)}
        with atomic_write(out) as file:
            file.write_text(json.dumps(results))
        gc.collect()
        torch.cuda.empty_cache()
    return not any("error" in found for found in results.values())


def _no_gpu() -> dict[str, Any]:
    raise Failed(NO_GPU)


def _main(name: str, out: str, *flags: str) -> None:
    stage = {stage.__name__: stage for stage in (self_checks, vgg, memory, tests, families)}[name]
    cases = stage(bool(flags)) if flags or torch.cuda.is_available() else {"device": _no_gpu}
    sys.exit(not run_cases(cases, out))


if __name__ == "__main__":
    _main(*sys.argv[1:])
