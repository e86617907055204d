import pytest
import torch

from mmillume.ops.boxes import EMPTY, UNSURE, Boxes
from mmillume.recipe.teacher import Teacher


def label(**options):
    labels = torch.tensor([[0, 1, 1, 0, EMPTY], [1, 1, EMPTY, EMPTY, EMPTY]])
    scores = torch.tensor([[0.9, 0.75, 0.5, 0.2, 0], [0.99, 0.25, 0, 0, 0]])
    found = Boxes(torch.rand(2, 5, 4), labels, scores)
    pseudo, per_class = Teacher(2, **options)(found, found)
    assert torch.equal(pseudo.xyxy, found.xyxy)
    return pseudo.labels.tolist(), per_class.tolist()


def test_confident_detections_become_labels():
    labels, per_class = label(threshold=0.75, unsure=None)
    assert labels == [[0, 1, EMPTY, EMPTY, EMPTY], [1, EMPTY, EMPTY, EMPTY, EMPTY]]
    assert per_class == [0.5, 1]


def test_less_confident_detections_become_unsure():
    labels, per_class = label(threshold=0.8, unsure=0.25)
    assert labels == [[0, UNSURE, UNSURE, EMPTY, EMPTY], [1, UNSURE, EMPTY, EMPTY, EMPTY]]
    assert per_class == [0.5, 0.5]


def in_a_row(labels, scores):
    """One image's boxes, which do not overlap."""
    left = torch.arange(len(labels), dtype=torch.float) * 20
    xyxy = torch.stack([left, left * 0, left + 10, left * 0 + 10], dim=1)
    return Boxes(xyxy[None], torch.tensor([labels]), torch.tensor([scores]))


def with_quota(found, source_labels, **options):
    teacher = Teacher(2, quota=(0.5, 2.0), **{"unsure": 0.5} | options)
    return teacher(found, in_a_row(source_labels, [1.0] * len(source_labels)))[0].labels[0].tolist()


# Ten objects are found. The source says that 3 in 10 are of class 1, which scores low here.
WEAK = in_a_row([0] * 10 + [1] * 8, [0.9] * 10 + [0.4, 0.3, 0.25, 0.2, 0.15, 0.1, 0.05, 0.02])


def test_a_class_with_low_scores_gets_its_quota():
    labels = with_quota(WEAK, [0] * 71 + [1] * 29)
    assert labels == [0] * 10 + [1] + [UNSURE] * 4 + [EMPTY] * 3


def test_a_quota_makes_no_unsure_boxes_if_those_are_off():
    assert with_quota(WEAK, [0] * 71 + [1] * 29, unsure=None)[10:] == [1] + [EMPTY] * 7


def test_labels_beyond_a_classs_ceiling_are_unsure():
    found = in_a_row([0] * 6 + [1] * 4, [0.9] * 6 + [0.98, 0.95, 0.9, 0.85])
    source = [0] * 8 + [1] * 2
    assert with_quota(found, source)[6:] == [1] * 4
    assert with_quota(found, source, ceiling=1.25) == [0] * 6 + [1, 1, UNSURE, UNSURE]


def test_no_label_scores_under_the_floor():
    assert with_quota(WEAK, [0] * 71 + [1] * 29, floor=0.45)[10:] == [UNSURE] * 5 + [EMPTY] * 3


def test_a_quota_never_takes_labels_away():
    assert with_quota(WEAK, [0] + [1] * 99)[:10] == [0] * 10


def test_a_quota_does_not_claim_the_objects_of_another_class():
    found = WEAK._replace(xyxy=WEAK.xyxy.clone())
    found.xyxy[0, 10] = found.xyxy[0, 0]
    assert with_quota(found, [0] * 71 + [1] * 29)[10:12] == [EMPTY, 1]


@pytest.mark.parametrize(("scales", "passes"), [([1, 4], 2), ([4, 8], 1)])
def test_the_closer_look_puts_small_objects_on_their_pixels(tiny_model, scales, passes):
    model, seen = tiny_model(rpn_head=dict(anchor_generator=dict(scales=scales))), []

    def detect(images, sizes, fixed_shapes=True):
        """Box each channel's bright patch, unless it is under 12 px."""
        seen.append(sizes.tolist())
        points = [(plane > 0.5).nonzero().flip(1) for plane in images[0]]
        xyxy = torch.stack([torch.cat([p.amin(0), p.amax(0) + 1]) for p in points]).float()
        labels = torch.where(xyxy[:, 2] - xyxy[:, 0] >= 12, torch.arange(3), EMPTY)
        return Boxes(xyxy[None], labels[None], torch.tensor([[0.9, 0.8, 0.7]]))

    model.detect = detect
    patches = [[4, 8, 90, 60], [70, 20, 90, 40], [30, 40, 40, 50]]
    images = torch.zeros(1, 3, 64, 96)
    for plane, (x1, y1, x2, y2) in zip(images[0], patches):
        plane[y1:y2, x1:x2] = 1
    found = Teacher(3, zoom=1.5).look(model, images, torch.tensor([[64, 96]]))
    assert seen == [[[64, 96]], [[96, 144]]][:passes]
    assert found.xyxy[found.labels >= 0].round().tolist() == patches[: passes + 1]
