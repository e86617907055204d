from itertools import islice
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from mmengine.structures import InstanceData

from mmillume.datasets import paired
from mmillume.datasets.paired import Draw, PairedDataset, PairedSampler, pack_batch
from mmillume.errors import UserError
from mmillume.ops.boxes import EMPTY, IGNORED


def sampler_of(lengths, ratio=(1, 1), seed=0):
    return PairedSampler(SimpleNamespace(lengths=(*lengths, 0)[:3]), ratio, seed)


def items(sampler, count):
    return [draw.item for draw in islice(sampler, count)]


@pytest.mark.parametrize("ratio", [(1, 1), (3, 1), (2, 3), (2, 0)])
def test_the_domains_alternate_by_the_ratio(ratio):
    in_target = [item >= 7 for item in items(sampler_of((7, 4), ratio), 20 * sum(ratio))]
    assert in_target == ([False] * ratio[0] + [True] * ratio[1]) * 20


def test_each_pass_is_a_new_shuffle_of_a_whole_domain():
    drawn = items(sampler_of((12, 8)), 48)
    for stream, members in ((drawn[::2], range(12)), (drawn[1::2], range(12, 20))):
        passes = np.reshape(stream, (-1, len(members)))
        assert (np.sort(passes) == members).all()
        assert len(np.unique(passes, axis=0)) == len(passes)


def test_an_image_seldom_meets_its_twin():
    drawn = np.reshape(items(sampler_of((100, 100)), 2000), (-1, 2))
    assert (drawn[:, 0] + 100 == drawn[:, 1]).mean() < 0.03


def test_the_seed_sets_the_stream():
    first, again, other = (items(sampler_of((9, 9), seed=seed), 30) for seed in (1, 1, 2))
    assert first == again != other


def test_a_baseline_draws_its_methods_source_images():
    assert items(sampler_of((9, 0), (1, 0)), 30) == items(sampler_of((9, 5)), 60)[::2]


@pytest.mark.parametrize("lengths", [(10, 7), (2, 1)])
def test_ranks_deal_out_one_stream(lengths, monkeypatch):
    whole = list(islice(sampler_of(lengths), 120))
    for rank in range(3):
        monkeypatch.setattr(paired, "get_dist_info", lambda rank=rank: (rank, 3))
        share = list(islice(sampler_of(lengths), 40))
        assert (share[::2], share[1::2]) == (whole[::2][rank::3], whole[1::2][rank::3])


@pytest.mark.parametrize("lengths", [(7, 4), (40, 4, 13)])
@pytest.mark.parametrize("ranks", [(0, 1), (2, 3)])
def test_seeking_equals_skipping(ranks, lengths, monkeypatch):
    monkeypatch.setattr(paired, "get_dist_info", lambda: ranks)
    sampler = sampler_of(lengths, (2, 3))
    stream = list(islice(sampler, 80))
    for position in range(60):
        sampler.seek(position)
        assert list(islice(sampler, 20)) == stream[position : position + 20]
    sampler.seek(10**15)  # out of reach of any skipping
    assert len(items(sampler, 5)) == 5


def test_an_empty_domain_is_an_error():
    with pytest.raises(UserError, match="no target images"):
        sampler_of((5, 0))


def test_the_dataset_removes_target_labels(make_items):
    dataset = PairedDataset(make_items(), make_items(seed=1))
    samples = [dataset[index]["data_samples"] for index in range(len(dataset))]
    assert [sample.domain for sample in samples] == ["source"] * 4 + ["target"] * 4
    assert ["gt_instances" in sample for sample in samples] == [True] * 4 + [False] * 4


def test_a_draw_seeds_the_random_transforms(make_items):
    class Noisy(list):
        def __getitem__(self, index):
            return {**super().__getitem__(index), "inputs": np.random.rand()}

    dataset = PairedDataset(Noisy(make_items()))
    first, other, again = (dataset[Draw(0, seed)]["inputs"] for seed in (1, 2, 1))
    assert first == again != other


def test_packing_pads_and_puts_the_source_first(make_items):
    sizes = [(40, 90), (70, 50), (33, 33), (64, 64)]
    made = make_items(sizes)
    data = pack_batch([made[index] for index in (2, 0, 3, 1)])
    assert data["paths"] == ["0.png", "1.png", "2.png", "3.png"]
    assert data["sizes"].tolist() == [list(size) for size in sizes]
    assert len(data["truth"].labels) == 2
    for canvas, item, (height, width) in zip(data["pixels"], made, sizes):
        assert torch.equal(canvas[:, :height, :width], item["inputs"])
        assert canvas.sum() == item["inputs"].sum()


@pytest.mark.parametrize("objects", [0, 31, 32, 600])
def test_packing_drops_no_box(make_items, objects):
    made = make_items(objects=objects)
    sample, region = made[0]["data_samples"], torch.tensor([[1.0, 2, 3, 4]])
    sample.ignored_instances = InstanceData(bboxes=region)
    xyxy, labels, _ = (field[0] for field in pack_batch(made)["truth"])
    assert torch.equal(xyxy[labels >= 0], sample.gt_instances.bboxes)
    assert torch.equal(labels[labels >= 0], sample.gt_instances.labels)
    assert torch.equal(xyxy[labels == IGNORED], region)
    assert (labels[objects + 1 :] == EMPTY).all()


@pytest.mark.parametrize(
    ("lengths", "share"), [((800, 9, 20), 1 / 3), ((800, 9, 200), 1 / 2), ((10, 9, 30), 3 / 4)]
)
def test_labelled_target_images_take_their_share_of_the_labelled_draws(lengths, share):
    drawn = np.array(items(sampler_of(lengths), 1200))
    assert ((drawn[1::2] >= lengths[0]) & (drawn[1::2] < sum(lengths[:2]))).all()
    theirs = drawn[::2][drawn[::2] >= sum(lengths[:2])]
    assert len(theirs) == 600 * share and len(set(theirs)) == lengths[2]
    baseline = np.array(items(sampler_of((lengths[0], 0, lengths[2]), (1, 0)), 600))
    assert np.array_equal(baseline + lengths[1] * (baseline >= lengths[0]), drawn[::2])


def test_labelled_target_images_keep_their_labels_and_their_domain(make_items):
    dataset = PairedDataset(make_items(), make_items(seed=1), make_items(seed=2))
    data = pack_batch([dataset[index] for index in (0, 4, 8, 5)])
    assert data["in_target"].tolist() == [False, True, True, True]
    expected = make_items(seed=2)[0]
    assert torch.equal(data["pixels"][1], expected["inputs"])
    assert torch.equal(
        data["truth"].xyxy[1:, :3], expected["data_samples"].gt_instances.bboxes[None]
    )
    assert pack_batch([dataset[0]])["in_target"].tolist() == [False]
    assert "in_target" not in pack_batch([PairedDataset(make_items())[0]])


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        (dict(source=None), r"dataset\.source must be a dataset.*not None"),
        (dict(source="day.json"), "not 'day.json'"),
        (dict(source=[dict(type="LabelledImages")]), "source must be a dataset"),
        (dict(target=dict(img_dir="night")), r"dataset\.target must be a dataset"),
        (dict(target=dict(type="Unlabeled")), "no dataset of the type 'Unlabeled'"),
        (dict(target=dict(type="UnlabelledImages", img_dir="a", pipeline=[], x=1)), "argument 'x'"),
        (dict(target=dict(type="UnlabelledImages", img_dir=3, pipeline=[])), "take paths"),
        (dict(target=dict(type="UnlabelledImages", img_dir="a", pipeline=None)), "list of transf"),
    ],
)
def test_a_mistake_in_the_config_is_named(parts, message, make_items):
    with pytest.raises(UserError, match=message):
        PairedDataset(**dict(source=make_items()) | parts)
