"""One model's mistakes on labelled target images, as tables and pictures."""

import os
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from mmillume.analysis import charts
from mmillume.analysis.domains import Domain
from mmillume.evaluation.confusion import confusion_matrix
from mmillume.evaluation.observed import detect_in, truth_of
from mmillume.evaluation.scores import Scored
from mmillume.inference.drawing import side_by_side
from mmillume.inference.predictor import Predictor

_WORST = 4


class Mistakes:
    """``model`` on all of ``domain``. Without ``thresholds``, each class takes its best by F1."""

    def __init__(
        self, model: Predictor, domain: Domain, thresholds: Sequence[float] | None = None
    ) -> None:
        self.domain, self.classes = domain, model.classes
        images = range(len(domain.dataset))
        truths = [truth_of(domain.dataset, index) for index in images]
        protocol = (model.config.get("test_evaluator") or {}).get("protocol", "area")
        found = detect_in(model.sharing_features(), domain.dataset, images)
        self.scored = Scored(found, truths, len(self.classes), protocol)
        self.thresholds = np.asarray(thresholds or self.scored.best_thresholds)

    def table(self) -> list[dict]:
        """A row for each class that has objects."""
        columns = self.scored.table(self.thresholds)
        columns |= {"threshold": self.thresholds, "objects": self.scored.objects}
        return [
            {"name": self.classes[label]} | {key: x[label] for key, x in columns.items()}
            for label in np.flatnonzero(self.scored.objects).tolist()
        ]

    @charts.chart_style()
    def curves(self) -> Figure:
        """Precision against recall, with a dot at each class's threshold."""
        figure = Figure((4.6, 3.6))
        axes, at = figure.subplots(), self.scored.at(self.thresholds)
        for label, colour in enumerate(charts.class_colours(len(self.classes))):
            if self.scored.objects[label]:
                curve = self.scored.curves[label]
                shown = slice(1, None, 1 + len(curve.recall) // 400)
                axes.plot(curve.recall[shown], curve.precision[shown], c=colour, lw=1.4)
                axes.plot(at["recall"][label], at["precision"][label], "o", c=colour, clip_on=False)
        axes.set(xlim=(0, 100), ylim=(0, 101), xlabel="recall", ylabel="precision")
        axes.grid()
        return figure

    def confusions(self) -> list[list[int]]:
        return confusion_matrix(self.scored, self.thresholds).tolist()

    def worst(self) -> Image.Image:
        """The images with the most missed objects and false detections, beside their labels."""
        missed, false = self.scored.mistakes(self.thresholds)
        chosen, data = np.argsort(-(missed + false), kind="stable")[:_WORST], self.domain.dataset
        columns = {
            "Detections": [self.scored.detections[index] for index in chosen],
            "Labels": [self.domain.objects(index) for index in chosen],
        }
        captions = [
            f"{os.path.basename(data.path(i))}: {missed[i]} missed, {false[i]} false"
            for i in chosen
        ]
        images = [data.read(index) for index in chosen]
        return side_by_side(images, columns, self.classes, self.thresholds, 540, captions)
