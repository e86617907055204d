import json
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from mmillume.engine.step import TrainingStep
from mmillume.experiments import benchmark, timing


@pytest.fixture
def in_process(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(benchmark, "ProcessPoolExecutor", lambda jobs, _: ThreadPoolExecutor(jobs))
    monkeypatch.setenv("MMILLUME_CACHE_DIR", "")  # so that it is put back


def test_one_model_is_timed_four_ways_on_made_up_images(tiny_config, monkeypatch, in_process):
    """On a clock that steps alone advance: by 10 ms an image, 30 to teach and 4 for a new image."""
    kinds, now, seen, take_step = [], [0.0], set(), TrainingStep.__call__

    def record(step, data, number):
        names, values = take_step(step, data, number)
        model, taught = step.model, "pseudo_labels" in names
        how = type(model.roi_head).__name__, model.speed.channels_last, len(model.neck.blocks)
        kinds.append((*how, tuple(data["pixels"].shape), taught))
        images = {(id(model), image.numpy().tobytes()) for image in data["pixels"]}
        now[0] += (10 * len(data["pixels"]) + 30 * taught + 4 * len(images - seen)) / 1000
        seen.update(images)
        return names, values

    monkeypatch.setattr(TrainingStep, "__call__", record)
    monkeypatch.setattr(timing, "_now", lambda: now[0])
    monkeypatch.setattr(timing, "_time_inference", lambda model, item, size, repeats: size)
    settings = {"model.classes": None, "train_cfg.max_iters": 600, "teacher.start": 0.25}
    config = tiny_config({"train_dataloader.batch_size": 2, **settings})
    config.train_dataloader.dataset.source.pipeline[1].update(short_side=48)
    results = json.loads(json.dumps(benchmark.benchmark(config, steps=1)))

    assert list(dict.fromkeys(kinds)) == [
        (head, channels_last, 2, (images, 3, 48, 96), taught)
        for head, channels_last, images, phases in [
            ("BatchedRoIHead", True, 2, (True, False)),
            ("BatchedRoIHead", True, 1, (False,)),
            ("StandardRoIHead", True, 2, (True, False)),
            ("StandardRoIHead", False, 2, (True, False)),
        ]
        for taught in phases
    ]
    adapted, baseline = 150 * 20 + 450 * 50 + 16 * 4, 600 * 10 + 8 * 4
    assert results["ours_schedule_min"] == pytest.approx(adapted / 60_000)
    assert results["adapting_cost"] == pytest.approx(adapted / baseline)
    text = benchmark.format_results(results)
    assert "| Training step alone (ms) | 50.0 | 10.0 | 50.0 (1.00×) | 50.0 (1.00×) |" in text
    assert text.endswith("Adapting takes 4.24 times as long as the baseline.")


def test_a_baseline_has_no_baseline(tiny_config):
    assert benchmark.variant(benchmark.variant(tiny_config(), "baseline"), "baseline") is None
