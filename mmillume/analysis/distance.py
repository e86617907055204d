"""Domain distance and misalignment error, from instance features. docs/analysis.md defines them."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure
from sklearn.metrics import pairwise_distances
from sklearn.preprocessing import normalize

from mmillume.analysis import charts
from mmillume.analysis.features import Features


def measure_alignment(source: Features, target: Features, classes: Sequence[str]) -> dict:
    """Each class's figures, and their means over the classes that both domains hold.

    A figure that cannot be measured is None.
    """
    unit_source, unit_target = (
        normalize(own.instances) if len(own.labels) else own.instances for own in (source, target)
    )
    known = np.unique(source.labels)
    centres = np.stack([unit_source[source.labels == label].mean(axis=0) for label in known])
    per_class = {}
    for label, name in enumerate(classes):
        ours, theirs = source.labels == label, target.labels == label
        row: dict = {"source_instances": int(ours.sum()), "target_instances": int(theirs.sum())}
        row |= dict.fromkeys(("distance", "raw_distance", "misalignment_error"))
        row["misaligned_with"] = {}
        if ours.any() and theirs.any():
            row["distance"] = _gap(unit_source[ours], unit_target[theirs])
            row["raw_distance"] = _gap(source.instances[ours], target.instances[theirs])
            if len(known) > 1:
                nearest = known[pairwise_distances(unit_target[theirs], centres).argmin(axis=1)]
                shares = 100 * np.bincount(nearest, minlength=len(classes)) / len(nearest)
                row["misalignment_error"] = 100 * float(np.mean(nearest != label))
                row["misaligned_with"] = {
                    classes[other]: float(shares[other])
                    for other in np.argsort(-shares, kind="stable").tolist()
                    if other != label and shares[other]
                }
        per_class[name] = row
    between = pairwise_distances(centres)[np.triu_indices(len(known), 1)]
    return {
        "target_instances": "labels" if target.labelled else "detections",
        "domain_distance": _mean([row["distance"] for row in per_class.values()]),
        "raw_domain_distance": _mean([row["raw_distance"] for row in per_class.values()]),
        "class_distance": _mean(between.tolist()),
        "misalignment_error": _mean([row["misalignment_error"] for row in per_class.values()]),
        "classes": per_class,
    }


@charts.chart_style()
def distance_chart(models: Mapping[str, dict]) -> Figure:
    """Bars for each class and the mean, from each model's ``measure_alignment``."""
    first = next(iter(models.values()))
    names = [*map(charts.short, first["classes"]), "Mean"]
    figure = Figure((10.5, min(80, 1.1 + len(names) * (0.12 + 0.17 * len(models)))))
    detected = ", on the model's own detections" * (first["target_instances"] == "detections")
    panels = [
        (f"Domain distance{detected}", "distance", "domain_distance", "{:.3f}"),
        (f"Misalignment error, %{detected}", "misalignment_error", "misalignment_error", "{:.1f}"),
    ]
    thickness = 0.8 / len(models)
    greys = np.linspace(0.7, 0.25, len(models) - 1)
    colours = [*map(str, greys), "#364fc7"]  # the last model is the subject
    for axes, (title, key, mean, form) in zip(figure.subplots(1, 2, sharey=True), panels):
        for number, result in enumerate(models.values()):
            values = [*(row[key] for row in result["classes"].values()), result[mean]]
            places = np.arange(len(names)) - 0.4 + (number + 0.5) * thickness
            bars = axes.barh(places, [v or 0 for v in values], thickness, color=colours[number])
            texts = ["not measured" if value is None else form.format(value) for value in values]
            axes.bar_label(bars, texts, padding=3, fontsize=8)
        axes.set_yticks(range(len(names)), names, color="black")
        axes.margins(x=0.12)
        axes.set(title=title, ylim=(len(names) - 0.5, -0.5), xlim=(0, None))
        axes.grid(axis="x")
    charts.legend(figure, list(models), colours, loc="outside lower right", ncols=2)
    return figure


def _gap(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.linalg.norm(first.mean(axis=0) - second.mean(axis=0)))


def _mean(values: Sequence[float | None]) -> float | None:
    measured = [value for value in values if value is not None]
    return sum(measured) / len(measured) if measured else None
