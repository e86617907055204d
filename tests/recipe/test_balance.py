import torch
from torch.testing import assert_close

from mmillume.datasets.paired import pack_batch
from mmillume.models.batch import Batch
from mmillume.ops.boxes import EMPTY, IGNORED, Boxes
from mmillume.recipe.balance import Balance


def boxes(labels):
    labels = torch.tensor([labels])
    return Boxes(torch.zeros(*labels.shape, 4), labels, torch.ones(labels.shape))


def test_rare_classes_weigh_more_up_to_the_limit():
    balance = Balance(3, power=0.5, limit=5)
    balance.count(boxes([0] * 990 + [1] * 240 + [EMPTY, IGNORED] * 50))
    assert_close(balance(boxes([0, 1, 2])).scores, torch.tensor([[1.0, 2, 5]]))


def test_a_weight_scales_the_objects_losses_and_not_the_backgrounds(tiny_model, make_items):
    model, data = tiny_model(), pack_batch(make_items())
    images = model.normalise(data["pixels"], data["sizes"])

    def losses(weight):
        torch.manual_seed(0)
        truth = data["truth"]._replace(scores=data["truth"].scores * weight)
        return model.batch_loss(Batch(images, data["sizes"], truth, torch.tensor(0.5)))

    background, once, thrice = map(losses, (0, 1, 3))
    for name in ("loss_rpn_cls", "loss_rpn_bbox", "loss_cls", "loss_bbox"):
        assert (background[name] > 0) == ("cls" in name)
        assert once[name] > background[name]
        assert_close(thrice[name] - background[name], 3 * (once[name] - background[name]))
