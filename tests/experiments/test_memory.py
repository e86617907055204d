import torch
from mmengine import Config
from torch._subclasses.fake_tensor import FakeTensorMode

from mmillume.experiments import memory
from mmillume.experiments.memory import CROWDED, StepMemory
from mmillume.ops import matching
from mmillume.paths import CONFIGS

SIZE = (1000, 600)
ROOM = 6.0  # GiB for tensors on an 8 GB card, beside CUDA's context, workspaces and the display


def shipped(name):
    return StepMemory(Config.fromfile(CONFIGS / f"recipes/{name}.py"))


def test_the_counter_follows_what_is_alive():
    with FakeTensorMode(), memory._Peak() as counter:
        leaf = torch.ones(1000, requires_grad=True)
        saved = leaf.view(10, 100).exp().sum()  # keeps its exponentials for the backward pass
        assert counter.now == 8004
        (leaf * 2).add_(1)
        del saved
    assert (counter.now, counter.peak) == (4000, 12004)


def test_the_default_fits_a_small_card_and_a_crowd_adds_little(monkeypatch):
    step = shipped("illume-plus_small")
    crowded = step.gib(SIZE, CROWDED, bf16=False)
    assert crowded < min(ROOM, 1.5 * step.gib(SIZE, 32, bf16=False))
    monkeypatch.setattr(matching, "_CHUNK", 2**40)  # all labels at once
    assert step.gib(SIZE, CROWDED, bf16=False) > ROOM


def test_the_largest_recipe_fits_a_small_card_in_parts():
    step = shipped("illume-plus_r50-fpn")
    assert step.gib(SIZE, CROWDED, bf16=False, parts=4) < ROOM
