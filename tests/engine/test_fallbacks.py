"""Faults that only a GPU can have, injected on a CPU. None may change what a run learns."""

import gc
import itertools
from contextlib import nullcontext

import pytest
import torch
from torch.testing import assert_close

from mmillume.datasets.paired import pack_batch
from mmillume.errors import UserError
from mmillume.ops import capture, graphs, self_check
from mmillume.ops.graphs import tensors_of
from mmillume.ops.snapshot import Snapshot

RECIPE = dict(augment=dict(flip=0.5), average={}, teacher=dict(start=0.5, threshold=0), balance={})


@pytest.fixture
def said(monkeypatch):
    lines = []
    monkeypatch.setattr(self_check, "print_log", lambda line, *_: lines.append(line))
    return lines


@pytest.fixture
def train(tiny_model, make_step, make_items):
    """Take some steps, after ``change(step)``. Returns the step, and its logs and state."""

    def run(change=lambda step: None, steps=5, **speed):
        step = make_step(tiny_model(backbone=dict(norm_eval=False), speed=speed), **RECIPE)
        change(step)
        logs = [step(pack_batch(make_items(seed=index)), index)[1] for index in range(steps)]
        return step, (logs, step.recipe.state_dict(), step.recipe.average.model.state_dict())

    return run


@pytest.fixture
def cuda(monkeypatch):
    """Stands in for ``ops.capture``. Its graphs run their function again, on the static inputs."""

    class Cuda:
        aside = no_waiting = nullcontext
        free, replays = 1000, 0

        def start(self, step):
            self.step, step.graphs.problem = step, None

        def record(self, function, sibling):
            before = Snapshot(self.step._state(), self.step.device)
            result = function()
            before.restore()
            graph = type("Graph", (), {"replay": lambda _: self.replay(function, result)})
            return graph(), result, 100

        def replay(self, function, result):
            self.replays += 1
            for static, new in zip(tensors_of(result), tensors_of(function())):
                static.copy_(new)

        def free_memory(self):
            return self.free

    monkeypatch.setattr(graphs, "graph_kernels", nullcontext)
    monkeypatch.setattr(graphs, "capture", cuda := Cuda())
    return cuda


def fail(error):
    def call(*args):
        raise error

    return call


def test_sound_graphs_are_checked_once_and_then_replayed(train, cuda, said):
    step, results = train(cuda.start, steps=10)
    assert (step.graphs.problem, len(step.graphs), cuda.replays, said) == (None, 2, 6, [])
    assert_close(results, train(steps=10)[1], rtol=0, atol=0)


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("waits", "RuntimeError: called a synchronizing CUDA operation"),
        ("capture fails", "RuntimeError: not permitted"),
        ("capture runs out of memory", "OutOfMemoryError: full"),
        ("replay fails", "RuntimeError: launch failed"),
        ("stale result", "a graph's results differ"),
        ("wrong gradient", "a graph's results differ"),
        ("wrong state", "a graph's results differ"),
        ("little memory", "too little GPU memory"),
    ],
)
def test_a_faulty_graph_is_named_and_left_out(train, cuda, said, fault, reason):
    replay = cuda.replay

    def spoil(pick):
        return lambda function, result: (replay(function, result), pick(result).add_(1000))

    part, value = {
        "waits": ("no_waiting", fail(RuntimeError("called a synchronizing CUDA operation"))),
        "capture fails": ("record", fail(RuntimeError("not permitted\nwhen capturing"))),
        "capture runs out of memory": ("record", fail(torch.cuda.OutOfMemoryError("full"))),
        "replay fails": ("replay", fail(RuntimeError("launch failed"))),
        "stale result": ("replay", lambda function, result: function()),
        "wrong gradient": ("replay", spoil(lambda result: result.gradients[-1])),
        "wrong state": ("replay", spoil(lambda _: cuda.step.recipe.balance.counts)),
        "little memory": ("free", 110),
    }[fault]
    setattr(cuda, part, value)
    step, results = train(cuda.start, steps=4)
    assert len(said) == 1 and said[0].startswith(f"Going on without CUDA graphs ({reason}")
    assert len(step.graphs) == 0 and reason in step.describe()
    assert_close(results, train(steps=4)[1], rtol=0, atol=0)


def memory_for(images, taught_only=False):
    """Make a step run out of memory, late in the backward pass, on more than this many images."""

    def change(step):
        losses = step.recipe.losses

        def limited(batch, teach):
            scalars = losses(batch, teach)
            if len(batch.images) > images and (teach or not taught_only):
                scalars["loss"].backward()
                raise torch.cuda.OutOfMemoryError("CUDA out of memory")
            return scalars

        step.recipe.losses = limited

    return change


def test_a_batch_that_does_not_fit_is_trained_in_parts(train, cuda):
    def start(step):
        cuda.start(step)
        memory_for(2)(step)

    step, results = train(start, steps=6)
    assert step.parts == 2 and "memory" in step.graphs.problem
    assert_close(results, train(steps=6, micro_batches=2)[1], rtol=0, atol=0)


def test_the_teachers_memory_is_met_in_the_first_step_and_leaves_no_trace(train):
    def start(step):
        step.rehearses = True
        memory_for(2, taught_only=True)(step)

    step, results = train(start, steps=1)
    assert step.parts == 2
    assert_close(results, train(steps=1)[1], rtol=0, atol=0)


def test_a_card_too_small_for_one_pair_is_one_clear_error(train):
    with pytest.raises(UserError, match="too small even for one image of each domain at 96×64"):
        train(memory_for(1))


@pytest.mark.parametrize("parts", [2, 3, 8])
def test_parts_give_the_whole_batchs_gradient(tiny_model, make_step, make_items, parts):
    data, seen = pack_batch(make_items([(64, 96)] * 8)), []
    data["in_target"] = torch.arange(8) >= 3

    def losses(batch, teach):  # a mean over images, with no random sampling
        seen.append((batch.num_source, len(batch.images), int(batch.in_target.sum())))
        per_image = batch.images.mean(dim=(1, 2, 3))[: batch.num_source]
        per_image = per_image * batch.truth.xyxy.mean(dim=(1, 2))
        return {"loss": (per_image * step.model.rpn_head.rpn_cls.weight.sum()).square().mean()}

    results = []
    for count in (1, parts):
        step = make_step(tiny_model(speed=dict(micro_batches=count)))
        step.recipe.losses = losses
        results.append((step(data, 0)[1], step.model.rpn_head.rpn_cls.weight))
    assert_close(*results)
    assert len(seen) == 1 + min(parts, 4)
    assert tuple(map(sum, zip(*seen[1:]))) == seen[0] == (4, 8, 5)


@pytest.mark.parametrize("fails", [False, True])
def test_the_collector_rests_during_a_capture(monkeypatch, fails):
    reserved, collecting = itertools.count(step=7), []
    for name in ("CUDAGraph", "current_device", "graph"):
        monkeypatch.setattr(torch.cuda, name, lambda *args, **kwargs: nullcontext())
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda: next(reserved))
    monkeypatch.setattr(capture, "_side_stream", lambda device: None)
    monkeypatch.setattr(capture, "aside", nullcontext)

    def work():
        collecting.append(gc.isenabled())
        return 1 / (not fails)

    with pytest.raises(ZeroDivisionError) if fails else nullcontext():
        assert capture.record(work, None)[1:] == (1, 7)
    assert collecting == [False] and gc.isenabled()
