import torch

from mmillume.models.teacher import Teacher
from mmillume.ops.boxes import EMPTY, UNSURE, Boxes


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
