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
from mmillume.evaluation import Detections, Truth, average_precision
from mmillume.evaluation.matching import ANY_CLASS
from mmillume.evaluation.metrics import DetectionAP
from mmillume.evaluation.scores import Scored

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


def evaluate(samples, size, protocol="area", **options):
    evaluator = Evaluator(DetectionAP(protocol, **options))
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
    expected = {"AP50": 50 * zebra, "AP": 50 * (51 + 50 * 2 / 3) / 101}
    for name, value in {"AP50": 100 * zebra, "precision": 200 / 3, "recall": 100}.items():
        expected |= {f"{name}/zebra": value, f"{name}/ant": 0}
    assert metrics == pytest.approx(expected)
    assert list(metrics) == list(expected)
    assert named in logged[0]
    assert "3 objects, 1 more ignored" in logged[0]


def test_the_default_metric_gives_cocos_ap_and_keeps_what_it_scored(tmp_path):
    detections, truths = random_images(0)
    samples = [sample(*image) for image in zip(detections, truths)]
    metrics = evaluate(samples, len(samples), keep=tmp_path / "kept.npz")
    assert metrics["AP"] == pytest.approx(pycocotools_ap(detections, truths).mean(), abs=1e-4)
    kept = Scored.load(tmp_path / "kept.npz")
    assert (kept.ap50.mean(), kept.ap.mean()) == (metrics["AP50"], metrics["AP"])
    assert [len(own.labels) for own in kept.truths] == [len(own.labels) for own in truths]


@pytest.mark.parametrize("protocol", ["area", "coco"])
def test_a_region_of_no_class_excuses_what_lies_in_it_but_hides_no_object(protocol):
    inside, other, outside = [10, 10, 20, 20], [30, 30, 40, 40], [200, 0, 210, 10]
    truth = Truth([[0, 0, 100, 100], inside], [ANY_CLASS, 0], [True, False])
    for stray, expected in (other, 100), (outside, 50):
        found = Detections([stray, inside], [0, 0], [0.9, 0.8])
        assert average_precision([found], [truth], 1, protocol)[0, 0] == expected


def test_figures_at_a_threshold_are_those_of_the_detections_that_reach_it():
    detections, truths = random_images(1)
    detections = [found._replace(scores=found.scores.round(1)) for found in detections]
    scored, limits = Scored(detections, truths, CLASSES), np.array([0.3, 0.75, 2])
    kept = [Detections(*(x[d.scores >= limits[d.labels]] for x in d)) for d in detections]
    outcomes = [own.outcomes[0] for own in Scored(kept, truths, CLASSES).matches]
    false, hits = (np.array([(own == kind).sum() for own in outcomes]) for kind in (0, 1))
    figures = scored.at(limits)
    np.testing.assert_allclose(figures["recall"], 100 * hits / scored.objects)
    np.testing.assert_allclose(figures["precision"], 100 * hits / (hits + false).clip(1))
    np.testing.assert_allclose(figures["F1"], 200 * hits / (hits + false + scored.objects))
    totals = [counts.sum() for counts in scored.mistakes(limits)]
    assert totals == [scored.objects.sum() - hits.sum(), false.sum()]
    best = np.max([scored.at(limit / 10)["F1"] for limit in range(11)], axis=0)
    np.testing.assert_array_equal(scored.at(scored.best_thresholds)["F1"], best)
