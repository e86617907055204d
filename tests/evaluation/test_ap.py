import numpy as np
import pytest
import torch
from mmdet.evaluation import eval_map
from mmdet.structures import DetDataSample
from mmengine.evaluator import Evaluator
from mmengine.structures import InstanceData
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from mmillume.errors import UserError
from mmillume.evaluation import DetectionAP, Detections, Truth, average_precision

CLASSES = 3


def random_boxes(rng, count):
    corner = rng.uniform(0, 40, (count, 2))
    return np.hstack([corner, corner + rng.uniform(15, 50, (count, 2))])


def random_images(seed, most_detections=30):
    """Crowded scenes with repeats, wrong labels, ignored objects and empty images."""
    rng = np.random.default_rng(seed)
    detections, truths = [], []
    for _ in range(25):
        count = rng.integers(0, 9)
        truth = Truth(
            random_boxes(rng, count), rng.integers(0, CLASSES, count), rng.random(count) < 0.2
        )
        copied = rng.integers(0, count, rng.integers(0, 12)) if count else np.empty(0, int)
        stray = rng.integers(0, most_detections)
        near = truth.boxes[copied] + rng.uniform(-4, 4, (len(copied), 4))
        boxes = np.vstack([near, random_boxes(rng, stray)])
        labels = np.concatenate([truth.labels[copied], rng.integers(0, CLASSES, stray)])
        detections.append(Detections(boxes, labels, rng.random(len(labels))))
        truths.append(truth)
    return detections, truths


@pytest.mark.parametrize("protocol", ["area", "11-point"])
@pytest.mark.parametrize("seed", range(5))
def test_agrees_with_eval_map(seed, protocol):
    detections, truths = random_images(seed)
    results = [
        [np.column_stack([d.boxes, d.scores])[d.labels == c] for c in range(CLASSES)]
        for d in detections
    ]
    annotations = [
        dict(
            bboxes=t.boxes[~t.ignored],
            labels=t.labels[~t.ignored],
            bboxes_ignore=t.boxes[t.ignored],
            labels_ignore=t.labels[t.ignored],
        )
        for t in truths
    ]
    mode = "area" if protocol == "area" else "11points"
    _, expected = eval_map(results, annotations, eval_mode=mode, nproc=1, logger="silent")
    ap = average_precision(detections, truths, CLASSES, protocol)
    np.testing.assert_allclose(ap, [[100 * entry["ap"] for entry in expected]], atol=1e-3)


def pycocotools_ap(detections, truths):
    def xywh(box):
        return [*box[:2], *(box[2:] - box[:2])]

    objects = [
        dict(image_id=i, category_id=int(label), bbox=xywh(box), iscrowd=int(crowd), area=1)
        for i, truth in enumerate(truths)
        for box, label, crowd in zip(*truth)
    ]
    coco = COCO()
    coco.dataset = dict(
        info={},
        images=[dict(id=i) for i in range(len(truths))],
        categories=[dict(id=c) for c in range(CLASSES)],
        annotations=[dict(entry, id=i + 1) for i, entry in enumerate(objects)],
    )
    coco.createIndex()
    found = [
        dict(image_id=i, category_id=int(label), bbox=xywh(box), score=score)
        for i, entry in enumerate(detections)
        for box, label, score in zip(*entry)
    ]
    evaluation = COCOeval(coco, coco.loadRes(found), "bbox")
    evaluation.params.areaRng, evaluation.params.maxDets = [[0, 1e10]], [100]
    evaluation.evaluate()
    evaluation.accumulate()
    return 100 * evaluation.eval["precision"][..., 0, 0].mean(1)


@pytest.mark.parametrize(("seed", "most"), [(0, 30), (1, 30), (2, 5), (3, 500)])
@pytest.mark.parametrize("ties", [False, True])
def test_agrees_with_pycocotools(seed, most, ties):
    detections, truths = random_images(seed, most)
    if ties:  # equal scores, equal overlaps, and overlaps exactly at a threshold
        detections = [
            Detections((d.boxes / 5).round(), d.labels, d.scores.round(1)) for d in detections
        ]
        truths = [t._replace(boxes=(t.boxes / 5).round()) for t in truths]
    ap = average_precision(detections, truths, CLASSES, "coco")
    np.testing.assert_allclose(ap, pycocotools_ap(detections, truths), atol=1e-9)


@pytest.mark.parametrize(("protocol", "expected"), [("area", 0), ("11-point", 0), ("coco", 100)])
def test_overlap_of_exactly_half_counts_only_for_coco(protocol, expected):
    found, truth = Detections([[0, 0, 10, 5]], [0], [1]), Truth([[0, 0, 10, 10]], [0])
    assert average_precision([found], [truth], 1, protocol)[0, 0] == expected


def test_class_without_detections_scores_zero_and_class_without_objects_has_no_score():
    ap = average_precision([Detections([], [], [])], [Truth([[0, 0, 5, 5]], [1])], 2)
    np.testing.assert_array_equal(ap, [[np.nan, 0]])


def test_mistakes_are_named():
    with pytest.raises(UserError, match="11-point"):
        DetectionAP("voc")
    with pytest.raises(UserError, match="same `classes`"):
        average_precision([Detections([[0, 0, 1, 1]], [2], [1])], [Truth([], [])], 2)
    with pytest.raises(UserError, match="no object"):
        evaluate([sample(Detections([], [], []), Truth([], [], []))], 1)


def sample(found, truth):
    def instances(boxes, labels, **fields):
        boxes = torch.tensor(np.array(boxes), dtype=torch.float32).reshape(-1, 4)
        return InstanceData(bboxes=boxes, labels=torch.tensor(labels, dtype=torch.long), **fields)

    objects = instances(truth.boxes, truth.labels)
    ignored = torch.tensor(truth.ignored, dtype=torch.bool)
    return DetDataSample(
        pred_instances=instances(found.boxes, found.labels, scores=torch.tensor(found.scores)),
        gt_instances=objects[~ignored],
        ignored_instances=objects[ignored],
    )


def evaluate(samples, size, protocol="area"):
    evaluator = Evaluator(DetectionAP(protocol))
    evaluator.dataset_meta = dict(classes=("zebra", "yak", "ant"))
    evaluator.process(samples)
    return evaluator.evaluate(size)


@pytest.mark.parametrize(
    ("protocol", "zebra", "named"),
    [
        ("area", (1 + 2 / 3) / 2, "by area"),
        ("11-point", (6 + 5 * 2 / 3) / 11, "11-point"),
        ("coco", (51 + 50 * 2 / 3) / 101, "COCO"),
    ],
)
def test_metric_on_a_worked_example(protocol, zebra, named, monkeypatch):
    """The zebras rank: ignored, hit, repeat, hit. The ant is missed, and there is no yak."""
    logged = []
    monkeypatch.setattr(
        "mmillume.evaluation.metrics.print_log", lambda text, logger: logged.append(text)
    )
    a, b, c, d = ([x, 0, x + 10, 10] for x in (0, 20, 40, 60))
    image = sample(
        Detections([c, a, a, b, d], [0, 0, 0, 0, 1], [0.9, 0.8, 0.7, 0.6, 0.5]),
        Truth([a, b, c, d], [0, 0, 0, 2], [False, False, True, False]),
    )
    padding = sample(Detections([a], [0], [1.0]), Truth([], [], []))  # as a last rank repeats one
    metrics = evaluate([image, padding], 1, protocol)
    expected = {"AP50": 50 * zebra, "AP": 50 * zebra, "AP50/zebra": 100 * zebra, "AP50/ant": 0}
    if protocol != "coco":
        del expected["AP"]
    assert metrics == pytest.approx(expected)
    assert list(metrics) == list(expected)
    assert named in logged[0]
    assert "3 objects, 1 more ignored" in logged[0]
