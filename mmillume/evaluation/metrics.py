"""The metrics that a config's evaluator names. All scores are in percent."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from mmdet.registry import METRICS
from mmdet.structures.bbox import get_box_tensor
from mmengine.evaluator import BaseMetric
from mmengine.logging import print_log

from mmillume.errors import UserError
from mmillume.evaluation.ap import describe_protocol
from mmillume.evaluation.matching import Detections, Truth
from mmillume.evaluation.scores import Scored, format_table


@METRICS.register_module()
class DetectionAP(BaseMetric):
    """Gives ``AP50`` and ``AP``, and ``AP50/``, ``precision/`` and ``recall/`` with each class.

    The dataset decides which objects are ignored. A class with no object in the dataset has no
    score and is left out of the means. Precision and recall are at the class's highest F1.

    Args:
        protocol: How AP50 is measured: ``"area"``, ``"11-point"`` or ``"coco"``. ``AP``, which is
            AP50-95, is always COCO's.
        keep: A file to save the detections and labels in, for ``Scored.load``.
    """

    default_prefix = ""

    def __init__(self, protocol: str = "area", keep: str | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.protocol, self.keep = protocol, keep
        self.description = describe_protocol(protocol)

    def process(self, data_batch: Any, data_samples: Sequence[dict]) -> None:
        """Keep exactly one entry an image, so that the ranks' padding can be dropped."""
        for sample in data_samples:
            found = sample["pred_instances"]
            boxes, labels = _to_arrays(sample["gt_instances"])
            ignored_boxes, ignored_labels = _to_arrays(sample.get("ignored_instances"))
            truth = Truth(
                np.concatenate([boxes, ignored_boxes]),
                np.concatenate([labels, ignored_labels]),
                np.arange(len(labels) + len(ignored_labels)) >= len(labels),
            )
            scores = found["scores"].float().numpy(force=True)
            self.results.append({"found": (*_to_arrays(found), scores), "truth": tuple(truth)})

    def compute_metrics(self, results: list) -> dict[str, float]:
        classes = (self.dataset_meta or {})["classes"]
        truths = [Truth(*result["truth"]) for result in results]
        detections = [Detections(*result["found"]) for result in results]
        scored = Scored(detections, truths, len(classes), self.protocol)
        if not scored.objects.any():
            raise UserError(
                f"The {len(results)} images hold no object of the classes {', '.join(classes)}, so "
                "there is no AP. Check the test set's `ann_file` and `classes`."
            )
        if self.keep:
            scored.save(self.keep)
        table = scored.table(scored.best_thresholds)
        metrics = {name: float(np.nanmean(table[name])) for name in ("AP50", "AP")}
        for name in ("AP50", "precision", "recall"):
            metrics |= {
                f"{name}/{classes[i]}": float(table[name][i]) for i in scored.objects.nonzero()[0]
            }

        ignored = sum(np.count_nonzero(result["truth"][2]) for result in results)
        lines = [
            f"{self.description}; {len(results)} images, {scored.objects.sum()} objects, "
            f"{ignored} more ignored",
            *format_table(classes, table | {"threshold": scored.best_thresholds}),
        ]
        print_log("\n".join(lines), logger="current")
        return metrics


@METRICS.register_module()
class ClassAccuracy(BaseMetric):
    """Gives ``top1``: the share of images whose most likely class is their folder's."""

    default_prefix = ""

    def process(self, data_batch: Any, data_samples: Sequence[dict]) -> None:
        for sample in data_samples:
            self.results.append(int(sample["pred_label"]) == int(sample["gt_instances"]["labels"]))

    def compute_metrics(self, results: list) -> dict[str, float]:
        return {"top1": 100 * sum(results) / len(results)}


def _to_arrays(instances: dict | None) -> tuple[np.ndarray, np.ndarray]:
    """Return the boxes (N, 4) and labels (N,) of some instances."""
    if not instances:
        return np.empty((0, 4), np.float32), np.empty(0, np.int64)
    boxes = get_box_tensor(instances["bboxes"]).float().numpy(force=True)
    return boxes.reshape(-1, 4), instances["labels"].numpy(force=True)
