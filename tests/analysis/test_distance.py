import json

import numpy as np
import pytest
from sklearn.neighbors import NearestCentroid

from mmillume.analysis.charts import to_svg
from mmillume.analysis.distance import distance_chart, measure_alignment
from mmillume.analysis.features import Features
from mmillume.analysis.tsne import embed, tsne_chart, tsne_points


def features(vectors, labels, labelled=True):
    vectors, labels = np.array(vectors, float).reshape(len(labels), -1 if labels else 2), [*labels]
    return Features(
        np.eye(2), ["a", "b"], vectors, np.array(labels, int), ["a"] * len(labels), labelled
    )


def test_figures_worked_out_on_paper():
    source = features([[2, 0], [4, 0], [0, 1]], [0, 0, 1])
    target = features([[5, 0], [0, 5], [0, 3], [1, 1]], [0, 0, 1, 2])
    result = measure_alignment(source, target, ["train", "bus", "car"])
    train, bus, car = result["classes"].values()
    assert train["distance"] == pytest.approx(0.5**0.5)  # from (1, 0) to (0.5, 0.5)
    assert train["raw_distance"] == pytest.approx(6.5**0.5)  # from (3, 0) to (2.5, 2.5)
    assert (train["misalignment_error"], train["misaligned_with"]) == (50, {"bus": 50})
    assert (bus["distance"], bus["raw_distance"], bus["misalignment_error"]) == (0, 2, 0)
    assert (car["target_instances"], car["distance"], car["misalignment_error"]) == (1, None, None)
    assert result["domain_distance"] == pytest.approx(0.5**0.5 / 2)
    assert result["class_distance"] == pytest.approx(2**0.5)
    assert result["misalignment_error"] == 25


@pytest.mark.parametrize("seed", range(3))
def test_the_error_is_that_of_a_nearest_centroid_classifier(seed):
    random = np.random.default_rng(seed)
    labels = random.choice([0, 2, 3], (2, 90))
    vectors = random.normal(size=(2, 90, 5)) + np.eye(5)[labels]
    unit = vectors / np.linalg.norm(vectors, axis=2, keepdims=True)
    guessed = NearestCentroid().fit(unit[0], labels[0]).predict(unit[1])
    result = measure_alignment(*map(features, vectors, labels.tolist()), "abcd")
    for label in (0, 2, 3):
        wrong = 100 * np.mean(guessed[labels[1] == label] != label)
        row = result["classes"]["abcd"[label]]
        assert row["misalignment_error"] == pytest.approx(wrong)
        assert sum(row["misaligned_with"].values()) == pytest.approx(wrong)


def test_what_cannot_be_measured_is_not_reported_as_zero():
    source = features([[1, 0]], [0])
    assert measure_alignment(source, source, ["car"])["misalignment_error"] is None
    nothing = features([], [], labelled=False)
    result = measure_alignment(source, nothing, ["car"])
    assert result["domain_distance"] is None
    json.dumps(result, allow_nan=False)
    assert "not measured" in to_svg(distance_chart({"model": result}))
    points = tsne_points(source, nothing, ["car"], 0)
    assert "detections" in to_svg(tsne_chart({"model": points}, ["car"]))


def test_tsne_keeps_groups_apart_and_repeats():
    groups = np.arange(40) % 2
    vectors = np.random.default_rng(0).normal(size=(40, 70)) + 20 * np.eye(70)[groups]
    points = embed(vectors, seed=1)
    assert (NearestCentroid().fit(points, groups).predict(points) == groups).all()
    assert np.array_equal(points, embed(vectors, seed=1))


def test_tsne_takes_collapsed_features():
    assert np.isfinite(embed(np.outer(np.arange(1, 9), [1.0, 0]), seed=0)).all()
