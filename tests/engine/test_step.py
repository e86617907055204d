import copy
import random

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten, tree_map_only

from mmillume.datasets.paired import pack_batch
from mmillume.engine.canvas import Canvas, Canvases
from mmillume.models.batch import Batch
from mmillume.ops.boxes import EMPTY, Boxes
from mmillume.ops.graphs import MAX_GRAPHS, graph_kernels
from mmillume.recipe.recipe import Recipe

FPN = dict(
    backbone=dict(out_indices=(0, 1, 2)),
    neck=dict(fpn=dict(type="FPN", in_channels=[16, 32, 64], out_channels=64, num_outs=3)),
    rpn_head=dict(anchor_generator=dict(strides=[4, 8, 16])),
    roi_head=dict(bbox_roi_extractor=dict(featmap_strides=[4, 8, 16])),
)


class EagerGraphs:
    """Stands in for ``GraphCache``, so that a CPU pads to canvases as a GPU does."""

    def __init__(self):
        self.inputs, self.problem = [], None

    def run(self, function, inputs, variant, state):
        self.inputs.append(inputs)
        return function(*inputs)


@pytest.fixture
def whole_recipe(tiny_config, tiny_dino):
    return {key: tiny_config({"referee.weights": tiny_dino})[key] for key in Recipe.KEYS}


@pytest.fixture
def run_without_values(whole_recipe, tiny_model, make_step, make_items):
    """Take a whole ILLUME++ step on tensors that have shapes but no values."""

    def run(teach=True, **model):
        step, data = make_step(tiny_model(**model), **whole_recipe), pack_batch(make_items())
        step.graphs = EagerGraphs()
        step(data, 9)
        with FakeTensorMode(allow_non_fake_inputs=True) as mode, graph_kernels():
            inputs = tree_map_only(torch.Tensor, mode.from_tensor, step.graphs.inputs[0])
            return step._gradients(teach, *inputs)

    return run


@pytest.mark.parametrize("model", [{}, FPN], ids=["single-level", "fpn"])
@pytest.mark.parametrize("teach", [False, True], ids=["burn-in", "taught"])
def test_the_step_has_no_data_dependent_shape(run_without_values, model, teach):
    names, _, values, _ = run_without_values(teach, **model)
    assert "loss_instance" in names and ("pseudo_loss_cls" in names) == teach
    assert values.shape == (len(names),)


def test_the_check_notices_a_stock_head(run_without_values):
    with pytest.raises(RuntimeError, match=r"aten\.|data_ptr|subclass"):
        run_without_values(roi_head=dict(type="StandardRoIHead"))


def test_canvases_are_few_and_hold_every_batch():
    canvases, rng = Canvases(), random.Random(0)
    fitted = []
    for _ in range(3000):
        needed = Canvas(32 * rng.randint(10, 32), 32 * rng.randint(10, 32), rng.choice([32, 128]))
        roomy = len(canvases.known) < Canvases.LIMIT
        fitted.append(canvas := canvases.fit(needed))
        assert all(have >= need for have, need in zip(canvas, needed))
        assert not roomy or canvas.height * canvas.width <= 1.25 * needed.height * needed.width
    assert 2 * len(canvases.known) <= MAX_GRAPHS
    assert sum(canvas in canvases.known for canvas in fitted) > 0.9 * len(fitted)


def test_a_canvas_is_reused_and_drops_no_box(tiny_model, make_step, make_items):
    step = make_step(tiny_model())
    step.graphs = EagerGraphs()
    for size, objects in [((64, 160), 40), ((64, 128), 3), ((64, 160), 300), ((64, 160), 3)]:
        data = pack_batch(make_items([size] * 2, objects))
        assert step(data, 0)[1].isfinite().all()
        pixels, sizes, (xyxy, labels, _) = step.graphs.inputs[-1][0][:3]
        assert pixels.shape[2:] == (64, 160) and sizes.tolist() == [list(size)] * 2
        assert torch.equal(xyxy[labels != EMPTY], data["truth"].xyxy[0, :objects])
    assert [batch.truth.labels.shape[1] for (batch,) in step.graphs.inputs] == [128, 128, 512, 128]


def test_ordinary_batches_never_take_a_crowded_ones_canvas():
    canvases = Canvases()
    canvases.fit(Canvas(64, 64, 2048))
    assert canvases.fit(Canvas(64, 64, 32)).slots == 32


def test_the_reversal_follows_the_step(tiny_model, make_step, make_items):
    model, strengths = tiny_model(reversal=dict(strength=1, ramp=5)), []
    model.instance_discriminator.register_forward_pre_hook(lambda _, x: strengths.append(x[1]))
    step = make_step(model, max_steps=10)
    for index in (0, 2, 9):
        step(pack_batch(make_items()), index)
    assert_close(torch.stack(strengths), torch.tensor([0, 1, 4.5]).tanh())


@pytest.mark.parametrize("layout", [{}, FPN], ids=["single-level", "fpn"])
def test_a_non_finite_step_changes_nothing(tiny_model, make_step, make_items, layout):
    backbone = dict(layout.get("backbone", {}), norm_eval=False)
    model = tiny_model(**{**layout, "backbone": backbone})
    step = make_step(model, average={}, teacher=dict(start=0))
    before, data = copy.deepcopy(model.state_dict()), pack_batch(make_items())
    names, values = step({**data, "pixels": data["pixels"] * torch.nan}, 0)
    assert values[names.index("loss")].isnan()
    for weights in (model.state_dict(), step.recipe.average.model.state_dict()):
        assert all(v.equal(before[k]) for k, v in weights.items() if v.is_floating_point())
    assert all(buffer.isfinite().all() for buffer in step.recipe.teacher.buffers())
    assert step(data, 1)[1].isfinite().all()
    assert all(parameter.isfinite().all() for parameter in model.parameters())


@pytest.mark.parametrize("model", [{}, FPN], ids=["single-level", "fpn"])
def test_the_step_touches_no_tensor_on_the_host(whole_recipe, tiny_model, make_items, model):
    """A copy from the host cannot be captured. The meta device stands in for a GPU."""
    devices = set()

    class Spy(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **(kwargs or {}))
            values, _ = tree_flatten((args, result))
            devices.update(x.device.type for x in values if torch.is_tensor(x))
            return result

    recipe = Recipe(tiny_model(**model).to("meta").train(), **whole_recipe)
    data = pack_batch(make_items())
    pixels, sizes, *truth = (x.to("meta") for x in (data["pixels"], data["sizes"], *data["truth"]))
    with Spy():
        images, progress = recipe.model.normalise(pixels, sizes), torch.ones((), device="meta")
        for teach in (False, True):
            recipe.losses(Batch(images, sizes, Boxes(*truth), progress), teach)["loss"].backward()
    assert devices == {"meta"}
