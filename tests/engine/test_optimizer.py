import copy

import pytest
import torch
from mmengine.optim import OptimWrapper, build_optim_wrapper
from torch.testing import assert_close

from mmillume.engine.optimizer import GuardedOptimWrapper, LateDropLR
from mmillume.errors import UserError

OPTIMIZERS = [
    dict(type="SGD", lr=0.1, momentum=0.9, weight_decay=0.01),
    dict(type="SGD", lr=0.1, weight_decay=0.01),
    dict(type="AdamW", lr=0.01, weight_decay=0.1),
    dict(type="RMSprop", lr=0.01, momentum=0.5, weight_decay=0.01),
]


def network():
    layers = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3), torch.nn.Conv2d(4, 2, 3))
    return layers.to(memory_format=torch.channels_last)


@pytest.mark.parametrize("fuse", [True, False])
@pytest.mark.parametrize("optimizer", OPTIMIZERS, ids=lambda settings: settings["type"])
def test_updates_equal_mmengines_without_the_broken_steps(optimizer, fuse, device):
    settings = dict(
        optimizer=optimizer,
        clip_grad=dict(max_norm=1),
        paramwise_cfg=dict(bias_lr_mult=2, bias_decay_mult=0),
    )
    ours = network().to(device)
    theirs = copy.deepcopy(ours)
    guarded = GuardedOptimWrapper(build_optim_wrapper(ours, settings), fuse)
    stock = build_optim_wrapper(theirs, settings)
    assert len(guarded.optimizer.param_groups) == 2
    for index, scale in enumerate([torch.nan, 10, 0.01, torch.inf, 10, 0.01]):
        if index == 4:  # the state must also survive a resume
            state = copy.deepcopy(guarded.state_dict())
            guarded = GuardedOptimWrapper(build_optim_wrapper(ours, settings), fuse)
            guarded.load_state_dict(state)
        x = torch.randn(2, 3, 6, 6, device=device)
        loss = scale * ours(x).square().mean()
        loss.backward()
        guarded.step(loss.detach(), [parameter.grad for parameter in guarded.parameters])
        if loss.isfinite():
            stock.update_params(scale * theirs(x).square().mean())
        assert_close(ours.state_dict(), theirs.state_dict(), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("fuse", [True, False])
def test_accumulation_equals_mmengines_across_a_resume(fuse):
    settings = dict(optimizer=OPTIMIZERS[0], clip_grad=dict(max_norm=1), accumulative_counts=3)
    ours = network()
    theirs = copy.deepcopy(ours)
    stock, saved = build_optim_wrapper(theirs, settings), None
    stock.initialize_count_status(theirs, 0, 8)
    for index, scale in enumerate([10, 0.1, 1, torch.nan, 1, 0.1, 0.1, 0.2]):
        guarded = GuardedOptimWrapper(build_optim_wrapper(ours, settings), fuse)
        assert saved is None or guarded.resume(saved)
        guarded.initialize_count_status(ours, index, 8)
        x = torch.randn(2, 3, 6, 6)
        loss = scale * ours(x).square().mean()
        guarded.step(loss.detach(), torch.autograd.grad(loss, guarded.parameters))
        stock.update_params((scale if loss.isfinite() else 0) * theirs(x).square().mean())
        assert_close(ours.state_dict(), theirs.state_dict(), rtol=1e-4, atol=1e-5)
        saved = copy.deepcopy(guarded.state_dict())


def test_settings_that_would_be_ignored_are_errors():
    settings = dict(clip_grad=dict(type="value", clip_value=1))
    configured = build_optim_wrapper(network(), dict(optimizer=OPTIMIZERS[0], **settings))
    with pytest.raises(UserError, match="optim_wrapper takes"):
        GuardedOptimWrapper(configured, fuse=True)


def test_the_rate_drops_after_its_share_of_the_run():
    optimizer = OptimWrapper(torch.optim.SGD(network().parameters(), lr=1))
    scheduler, rates = LateDropLR(optimizer, end=14, by_epoch=False), []
    for _ in range(14):
        rates += optimizer.get_lr()["lr"]
        optimizer.step()
        scheduler.step()
    assert rates == pytest.approx([1] * 10 + [0.1] * 4)
