import numpy as np

from mmillume.evaluation import Detections
from mmillume.workflow.selection import doubt


def found(label, scores):
    return Detections(np.zeros((len(scores), 4)), [label] * len(scores), scores)


def test_doubt_about_a_rare_class_outweighs_more_doubt_about_a_common_one():
    images = [found(0, [0.5] * 6)] * 10 + [found(1, [0.5] * 2), found(0, [1.0]), found(0, [])]
    values = doubt(images, 2)
    assert values.argmax() == 10
    assert values[0] > values[11] == values[12] == 0
