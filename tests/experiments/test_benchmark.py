import json
from concurrent.futures import ThreadPoolExecutor

import torch

from mmillume.engine.step import TrainingStep
from mmillume.experiments import benchmark


def test_one_model_is_timed_three_ways_on_made_up_images(tiny_config, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(benchmark, "ProcessPoolExecutor", lambda jobs, _: ThreadPoolExecutor(jobs))
    steps, take_step = [], TrainingStep.__call__

    def record(step, data, number):
        names, values = take_step(step, data, number)
        model = step.model
        how = (type(model.roi_head).__name__, model.speed.channels_last, len(model.neck.blocks))
        steps.append((*how, tuple(data["pixels"].shape), "pseudo_labels" in names))
        return names, values

    monkeypatch.setattr(TrainingStep, "__call__", record)
    config = tiny_config({"train_dataloader.batch_size": 2, "model.classes": None})
    config.train_dataloader.dataset.source.pipeline[1].update(short_side=48)
    results = json.loads(json.dumps(benchmark.benchmark(config, steps=2)))

    ways = [("BatchedRoIHead", True), ("StandardRoIHead", True), ("StandardRoIHead", False)]
    assert steps == [(*way, 2, (2, 3, 48, 96), True) for way in ways for _ in range(4)]
    assert {"ours_ms", "stock_ms", "stock_tuned_ms", "ours_peak_gib"} <= results.keys()
    ratio = results["stock_ms"] / results["ours_ms"]
    assert f"({ratio:.2f}×) |" in benchmark.format_results(results).splitlines()[2]
