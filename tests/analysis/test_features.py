import numpy as np
import pytest
import torch
from mmdet.structures.bbox import bbox2roi

from mmillume.analysis.attention import feature_maps, overlay
from mmillume.analysis.domains import open_domains
from mmillume.analysis.features import Sampling, collect_features
from mmillume.datasets.drawing import to_picture
from mmillume.inference.predictor import Predictor


@pytest.fixture
def predictor(trained_checkpoint):
    return Predictor(trained_checkpoint, device="cpu")


@torch.no_grad()
def test_features_are_those_of_mmdets_own_roi_head(predictor):
    predictor.config.train_dataloader.dataset.source.pipeline[1].short_side = 40
    source, _ = open_domains(predictor)
    source.dataset.ignored[::3] = True
    model, head = predictor.model, predictor.model.roi_head
    found = collect_features(model, source, Sampling())
    assert len(found.labels) == np.count_nonzero(~source.dataset.ignored)
    for index in range(len(source.dataset)):
        item, path = source.dataset[index], source.dataset.path(index)
        (level,) = model.features(
            model.data_preprocessor({"inputs": [item["inputs"]]})["inputs"],
            torch.tensor([item["inputs"].shape[1:]]),
        )[0]
        truth = item["data_samples"].gt_instances
        hidden = head.bbox_roi_extractor([level.contiguous()], bbox2roi([truth.bboxes])).flatten(1)
        for layer in head.bbox_head.shared_fcs:
            hidden = layer(hidden).relu()
        own = np.array(found.instance_paths) == path
        assert own.sum() == len(hidden)
        for vector, label in zip(hidden.numpy(), truth.labels.tolist()):
            errors = abs(found.instances[own & (found.labels == label)] - vector).max(axis=1)
            assert errors.min() < 1e-3
        rows, columns = (np.ceil(np.array(item["inputs"].shape[1:]) / 16)).astype(int)
        mean = level[0, :, :rows, :columns].mean(dim=(1, 2))
        np.testing.assert_allclose(found.images[found.image_paths.index(path)], mean, atol=1e-5)


def test_rare_classes_are_filled_up_from_further_images(predictor):
    source, _ = open_domains(predictor)
    found = collect_features(predictor.model, source, Sampling(images=2, per_class=7))
    assert len(found.images) == 2 and np.bincount(found.labels).tolist() == [7, 7]
    assert set(found.image_paths) < set(found.instance_paths)
    few = collect_features(predictor.model, source, Sampling(images=12, per_class=2))
    assert set(few.instance_paths) < set(few.image_paths)
    other = collect_features(predictor.model, source, Sampling(images=12, per_class=2, seed=1))
    assert other.image_paths != few.image_paths


def test_without_labels_the_confident_detections_stand_in(predictor):
    _, target = open_domains(predictor, labels=False)
    detected = [predictor(target.dataset.read(index)) for index in range(len(target.dataset))]
    threshold = float(np.median(np.concatenate([found.scores for found in detected])))
    wanted = np.concatenate([found.labels[found.scores >= threshold] for found in detected])
    found = collect_features(predictor.model, target, Sampling(threshold=threshold))
    assert not found.labelled and found.labels.tolist() == sorted(wanted) != []
    capped = collect_features(predictor.model, target, Sampling(per_class=1, threshold=threshold))
    assert capped.labels.tolist() == sorted(set(wanted))
    assert not len(collect_features(predictor.model, target, Sampling(threshold=1.1)).labels)


def test_maps_follow_the_formula_and_lie_on_the_right_pixels(tiny_model):
    model = tiny_model().eval()
    image = np.full((70, 100, 3), (104, 116, 124), np.uint8)  # the mean, which normalises to zero
    image[52:62, 12:22] = 255
    plain = feature_maps(model, image)
    assert len(plain) == 7 and {values.shape for values in plain.values()} == {(70, 100)}
    assert not plain["layer1 attention"].any()
    row, column = divmod(plain["layer1 transformed features"].argmax(), 100)
    assert 48 <= row < 66 and 8 <= column < 26

    model.neck.blocks[0].attention.output.bias.data.fill_(-2)
    maps = feature_maps(model, image)
    np.testing.assert_allclose(maps["layer1 attention"], 2, rtol=1e-5)
    gain = 1 + np.tanh(-2 * maps["layer1 domain gate"])
    wanted = plain["layer1 transformed features"] * gain
    np.testing.assert_allclose(maps["layer1 transformed features"], wanted, rtol=0.05, atol=1e-3)
    assert list(feature_maps(tiny_model(neck=dict(blocks=[])).eval(), image)) == ["backbone output"]


def test_an_overlay_is_brighter_where_values_are_higher():
    grey = to_picture(np.full((1, 3, 3), 128, np.uint8))
    low, middle, high = np.asarray(overlay(grey, np.array([[0.0, 3, 9]]), 1, 5)).sum(axis=2)[0]
    assert low < middle < high


@pytest.mark.gpu
def test_a_gpu_gives_the_cpus_features_and_maps(predictor, trained_checkpoint):
    models = predictor.model, Predictor(trained_checkpoint, device="cuda").model
    source, target = open_domains(predictor, labels=False)
    cpu, gpu = (collect_features(model, source, Sampling()) for model in models)
    np.testing.assert_allclose(gpu.instances, cpu.instances, atol=0.02 * cpu.instances.max())
    assert len(collect_features(models[1], target, Sampling(threshold=0)).labels)
    cpu, gpu = (feature_maps(model, source.load(0)[0]) for model in models)
    for name in cpu:
        np.testing.assert_allclose(gpu[name], cpu[name], atol=0.02 * cpu[name].max())
