"""t-SNE of source and target features."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from sklearn.decomposition import PCA
from sklearn.manifold import TSNE
from sklearn.preprocessing import normalize

from mmillume.analysis import charts
from mmillume.analysis.features import Features
from mmillume.datasets.paired import SOURCE, TARGET
from mmillume.evaluation.observed import shuffled

_FEWEST_POINTS, _MOST_IN_LEGEND = 4, 40


def embed(vectors: np.ndarray, seed: int) -> np.ndarray:
    """Map ``vectors`` (N, D) to the plane: unit length, PCA to at most 50 dimensions, t-SNE."""
    unit = normalize(vectors)
    if len(unit) < _FEWEST_POINTS or np.ptp(unit, axis=0).max() < 1e-6:  # scikit-learn would crash
        return np.zeros((len(vectors), 2))
    reduced = PCA(min(50, *vectors.shape), random_state=seed).fit_transform(unit)
    perplexity = min(30, (len(vectors) - 1) / 3)
    return TSNE(perplexity=perplexity, init="pca", random_state=seed).fit_transform(reduced)


def tsne_points(source: Features, target: Features, classes: Sequence[str], seed: int) -> dict:
    """Both domains in one plane for the images, and in another for the instances."""
    domains = {SOURCE: source, TARGET: target}
    images = [
        {"domain": name, "file": path} for name, own in domains.items() for path in own.image_paths
    ]
    instances = [
        {"domain": name, "file": path, "class": classes[label]}
        for name, own in domains.items()
        for path, label in zip(own.instance_paths, own.labels)
    ]
    for points, parts in (
        (images, [source.images, target.images]),
        (instances, [source.instances, target.instances]),
    ):
        for point, xy in zip(points, embed(np.concatenate(parts), seed).tolist()):
            point.update(x=round(xy[0], 3), y=round(xy[1], 3))
    return {
        "target_instances": "labels" if target.labelled else "detections",
        "images": images,
        "instances": instances,
    }


@charts.chart_style()
def tsne_chart(models: Mapping[str, dict], classes: Sequence[str]) -> Figure:
    """A row of three plots for each model's ``tsne_points``."""
    names = [charts.short(name) for name in classes]
    columns = min(len(names), 135 // (max(map(len, names)) + 8))  # as many as fit the width
    legend_rows = -(-len(classes) // columns) if len(classes) <= _MOST_IN_LEGEND else 0
    figure = Figure((10.5, 3.4 * len(models) + 0.25 * legend_rows))
    by_domain = dict(zip((SOURCE, TARGET), charts.DOMAIN_COLOURS))
    by_class = dict(zip(classes, charts.class_colours(len(classes))))
    rows = figure.subplots(len(models), 3, squeeze=False)
    for row, (name, result) in zip(rows, models.items()):
        detected = " (target: detections)" * (result["target_instances"] == "detections")
        panels = [
            ("Images", result["images"], "domain", by_domain),
            (f"Instances{detected}", result["instances"], "domain", by_domain),
            ("Instances by class (● source, × target)", result["instances"], "class", by_class),
        ]
        for axes, (title, points, key, colours) in zip(row, panels):
            _scatter(axes, points, key, colours)
            axes.set(title=title, xticks=[], yticks=[])
            axes.spines[:].set_visible(True)
        row[0].set_ylabel(charts.short(name), fontsize=10)
    place = {"loc": "lower right", "bbox_to_anchor": (1.02, 0.98), "borderpad": 0.2, "ncols": 2}
    charts.legend(rows[0, 0], list(by_domain), charts.DOMAIN_COLOURS, **place)
    if legend_rows:
        charts.legend(figure, names, [*by_class.values()], loc="outside lower right", ncols=columns)
    return figure


def _scatter(axes: Any, points: Sequence[dict], key: str, colours: Mapping[str, str]) -> None:
    """Colour points by ``key``, in random order so that neither domain hides the other."""
    mixed = [points[index] for index in shuffled(len(points))]
    for crossed in (False, True):
        own = [p for p in mixed if (key == "class" and p["domain"] == TARGET) == crossed]
        axes.scatter(
            [point["x"] for point in own],
            [point["y"] for point in own],
            s=np.clip(8000 / max(1, len(points)), 7, 22),
            c=[colours[point[key]] for point in own],
            marker="x" if crossed else "o",
            linewidths=0.9 * crossed,
            alpha=0.7,
            rasterized=True,
        )
