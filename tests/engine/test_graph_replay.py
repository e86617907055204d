from pathlib import Path

import pytest
import torch
from mmdet.registry import RUNNERS
from mmengine.dataset import pseudo_collate
from torch.nn.utils import parameters_to_vector
from torch.testing import assert_close

from mmillume.datasets.paired import pack_batch

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("exact_cudnn")]

# Neither canvas holds the other, so both ways of running pad alike.
SHAPES = [[(64, 128), (60, 100)] * 2, [(128, 64), (110, 64)] * 2]
RECIPE = dict(
    augment=dict(flip=0.5, scale=(0.7, 1.4), restyle=0.5, colour=0.4, blur=0.3, mask=0.3),
    average=dict(span=0.2),
    teacher=dict(start=0.5, threshold=0.02),
)


def weights(model):
    return parameters_to_vector(p.detach().contiguous() for p in model.parameters())


@pytest.mark.parametrize("extra", [None, "parts", "referee"])
def test_replayed_steps_equal_eager_steps(tiny_model, tiny_dino, make_step, make_items, extra):
    recipe = dict(RECIPE, referee=dict(weights=tiny_dino) if extra == "referee" else None)
    speed = dict(micro_batches=2 if extra == "parts" else 1)
    graphed, eager = (
        make_step(tiny_model(speed=dict(speed, graph=graph)).cuda(), max_steps=16, **recipe)
        for graph in (True, False)
    )
    assert eager.graphs.problem
    for index in range(16):
        data = pack_batch(make_items(SHAPES[index % 2], objects=index % 5, seed=index))
        before, logs = weights(eager.model), []
        for step in (graphed, eager):
            step.optimizer.param_groups[0]["lr"] = 0.001 * (1 + index % 3)
            names, values = step(data, index)
            logs.append(dict(zip(names, values.tolist())))
        assert logs[0] == pytest.approx(logs[1], rel=2e-3, abs=1e-5), f"step {index}"
        assert (logs[0].get("pseudo_labels", 0) > 0) == (index >= 8)
        moved = (weights(eager.model) - before).norm()
        assert (weights(graphed.model) - weights(eager.model)).norm() < 0.01 * moved
        # Rounding must not build up until it changes which boxes are chosen.
        eager.recipe.load_state_dict(graphed.recipe.state_dict())
        eager.recipe.average.model.load_state_dict(graphed.recipe.average.model.state_dict())
    assert (graphed.graphs.problem, len(graphed.graphs)) == (None, 4)


@pytest.mark.parametrize("bf16", [False, True])
def test_replayed_inference_equals_eager_inference(tiny_model, make_items, bf16):
    models = [tiny_model(speed=dict(graph=g, bf16=bf16)).cuda().eval() for g in (True, False)]
    results = [[], []]
    for index in range(8):
        for model, found in zip(models, results):
            with torch.no_grad():
                model.roi_head.bbox_head.fc_cls.bias[0] += 0.1  # a graph must see new weights
            items = make_items([SHAPES[index % 2][0]] * 2, seed=index)
            found += [sample.pred_instances for sample in model.test_step(pseudo_collate(items))]
    assert [len(model.graphs) for model in models] == [2, 0]
    for graphed, eager in zip(*results):  # late, as a replay must not overwrite earlier results
        assert len(eager) > 0
        assert_close(graphed.to_dict(), eager.to_dict(), atol=1e-3, rtol=1e-3)


def test_a_graphed_run_resumes_and_scores_its_checkpoints(
    trained_checkpoint, run_config, logged, tmp_path
):
    run = {"train_cfg": dict(max_iters=12, val_interval=4), "default_hooks.checkpoint.interval": 4}
    run |= {"param_scheduler": [], "train_dataloader.num_workers": 1, "model.speed.graph": True}
    RUNNERS.build(run_config(tmp_path / "a", run | {"load_from": str(trained_checkpoint)})).train()
    resume = {"resume": True, "load_from": str(tmp_path / "a/iter_4.pth")}
    runner = RUNNERS.build(run_config(tmp_path / "b", run | resume))
    runner.train()
    assert "CUDA graph. Not in use" in Path(runner.logger.log_file).read_text()
    for step in (8, 12):
        eager = {"load_from": str(tmp_path / f"b/iter_{step}.pth"), "model.speed.graph": False}
        score = RUNNERS.build(run_config(tmp_path / "test", eager)).test()["AP50"]
        assert score > 10
        assert logged(tmp_path / "b", "AP50")[step] == pytest.approx(score, abs=0.1)
