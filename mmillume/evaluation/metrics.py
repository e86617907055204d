"""The metrics that a config's evaluator names. All scores are in percent."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from mmdet.registry import METRICS
from mmdet.structures.bbox import get_box_tensor
from mmengine.evaluator import BaseMetric
from mmengine.logging import print_log

from mmillume.errors import UserError
from mmillume.evaluation.ap import Detections, Truth, average_precision, describe_protocol


@METRICS.register_module()
class DetectionAP(BaseMetric):
    """Gives ``AP50`` and ``AP50/<class>`` in the dataset's order; COCO's protocol adds ``AP``.

    ``protocol`` is ``"area"``, ``"11-point"`` or ``"coco"``. The dataset decides which objects are
    ignored. A class with no object in the dataset has no score and is left out of the mean.
    """

    default_prefix = ""

    def __init__(self, protocol: str = "area", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.protocol = protocol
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
        ap = average_precision(detections, truths, len(classes), self.protocol)
        scored = ~np.isnan(ap[0])
        if not scored.any():
            raise UserError(
                f"The {len(results)} images hold no object of the classes {', '.join(classes)}, so "
                "there is no AP. Check the test set's `ann_file` and `classes`."
            )
        metrics = {"AP50": float(ap[0, scored].mean())}
        if self.protocol == "coco":
            metrics["AP"] = float(ap[:, scored].mean())
        metrics |= {f"AP50/{classes[i]}": float(ap[0, i]) for i in np.flatnonzero(scored)}

        ignored = sum(np.count_nonzero(result["truth"][2]) for result in results)
        counted = sum(np.size(truth.labels) for truth in truths) - ignored
        width = max(len(name) for name in [*classes, "mean"])
        lines = [
            f"{self.description}; {len(results)} images, {counted} objects, {ignored} more ignored",
            *(
                f"  {name:<{width}}  " + ("no objects" if np.isnan(score) else f"{score:5.1f}")
                for name, score in zip([*classes, "mean"], [*ap[0], metrics["AP50"]])
            ),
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
