import copy

import pytest
import torch
from torch.testing import assert_close

from mmillume.datasets.paired import pack_batch
from mmillume.errors import UserError
from mmillume.recipe.average import WeightAverage
from mmillume.recipe.recipe import Recipe

TAUGHT = dict(average=dict(span=0.5), teacher=dict(start=0, threshold=0.02))


def test_the_teacher_gets_no_gradient_and_follows_the_student(tiny_model, make_step, make_items):
    student = tiny_model(backbone=dict(norm_eval=False))
    step = make_step(student, max_steps=100, **TAUGHT)
    teacher = step.recipe.average.model
    start = copy.deepcopy(teacher.state_dict())
    logged = dict(zip(*step(pack_batch(make_items()), 95)))
    assert logged["pseudo_labels"] > 0 and logged["pseudo_loss_cls"] > 0
    assert all(p.grad is None and not p.requires_grad for p in teacher.parameters())
    assert not any(module.training for module in teacher.modules())
    assert not torch.equal(student.backbone.bn1.running_mean, start["backbone.bn1.running_mean"])
    expected = {
        key: 0.95 * start[key] + 0.05 * value if value.is_floating_point() else value
        for key, value in student.state_dict().items()
    }
    assert_close(teacher.state_dict(), expected, rtol=1e-6, atol=1e-7)


def test_the_teacher_labels_plain_target_images_after_the_burn_in(
    tiny_model, make_step, make_items
):
    recipe = dict(TAUGHT, teacher=dict(start=0.5), augment=dict(flip=1, colour=0.5, mask=0.5))
    step, seen = make_step(tiny_model(), max_steps=10, **recipe), []
    step.recipe.average.model.backbone.register_forward_pre_hook(lambda _, x: seen.extend(x))
    data = pack_batch(make_items())
    assert "pseudo_labels" not in step(data, 4)[0] and not seen
    assert "pseudo_labels/red" in step(data, 5)[0]
    assert_close(seen, [step.model.normalise(data["pixels"], data["sizes"])[2:]])


def test_the_referee_learns_the_source_and_then_judges_the_target(
    tiny_model, tiny_dino, make_step, make_items
):
    recipe = dict(TAUGHT, teacher=dict(start=0.5, threshold=0.02), referee=dict(weights=tiny_dino))
    step, data = make_step(tiny_model(), max_steps=10, **recipe), pack_batch(make_items())
    referee, seen = step.recipe.referee, []
    referee.once = None
    dino, referee.dino = referee.dino, lambda x, grid: seen.append(x) or dino(x, grid)
    step(data, 4)
    assert referee.sums.any(dim=1).all()
    assert dict(zip(*step(data, 5)))["pseudo_labels"] > 0
    assert_close(seen, step.model.normalise(data["pixels"], data["sizes"]).split(2))
    referee.register_forward_hook(lambda _, x, found: found._replace(scores=0 * found.scores))
    assert dict(zip(*step(data, 6)))["pseudo_labels"] == 0


def test_no_referee_is_loaded_where_it_has_no_say(tiny_model):
    absent = dict(weights="absent.pth")
    assert Recipe(tiny_model(), average={}, referee=absent).referee is None
    assert Recipe(tiny_model(classes=("car",)), **TAUGHT, referee=absent).referee is None


def test_a_batch_with_no_pseudo_label_trains(tiny_model, make_step, make_items):
    model = tiny_model(test_cfg=dict(rcnn=dict(score_thr=1.0)))
    before, step = model.backbone.conv1.weight.clone(), make_step(model, **TAUGHT)
    names, values = step(pack_batch(make_items()), 0)
    assert values.isfinite().all() and values[names.index("pseudo_labels")] == 0
    assert not torch.equal(model.backbone.conv1.weight, before)


def test_the_total_is_the_sum_of_the_losses(tiny_model, make_step, make_items):
    step = make_step(tiny_model(classes=("floss", "gloss")), **TAUGHT)
    logged = dict(zip(*step(pack_batch(make_items()), 0)))
    parts = [value for name, value in logged.items() if name.startswith(("loss_", "pseudo_loss_"))]
    assert_close(logged["loss"], sum(parts))


def test_a_teacher_needs_an_average(tiny_model):
    with pytest.raises(UserError, match="average"):
        Recipe(tiny_model(), teacher={})


def test_the_average_is_lent_to_the_student_in_place():
    student = torch.nn.BatchNorm1d(3)
    average, weight = WeightAverage(student), student.weight.detach()
    weight.fill_(5)
    with pytest.raises(KeyError), average.applied():
        assert weight.tolist() == [1, 1, 1]
        raise KeyError
    assert (weight.tolist(), average.model.weight.tolist()) == ([5, 5, 5], [1, 1, 1])
