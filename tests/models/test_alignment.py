import math

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close
from torchvision.ops import sigmoid_focal_loss

from mmillume.errors import UserError
from mmillume.models.alignment import DomainLoss, Reversal

REFERENCES = {
    "least_squares": lambda logits, domain: F.mse_loss(logits.sigmoid(), domain),
    "cross_entropy": F.binary_cross_entropy_with_logits,
    "focal": lambda logits, domain: sigmoid_focal_loss(logits, domain, -1, 5, "mean"),
}


@pytest.mark.parametrize("kind", REFERENCES)
def test_each_domain_has_half_the_weight(kind):
    logits, valid = 3 * torch.randn(4, 5, 6), torch.rand(4, 5, 6) < 0.7
    domain = torch.tensor([True, False, True, True])  # a labelled target image comes first
    source, target = (logits[side][valid[side]] for side in (~domain, domain))
    loss, accuracy = DomainLoss(kind, weight=3)(
        logits.masked_fill(~valid, torch.nan), valid, domain
    )
    reference = REFERENCES[kind]
    assert_close(loss, 1.5 * (reference(source, source * 0) + reference(target, target * 0 + 1)))
    assert_close(accuracy, 50 * ((source < 0).float().mean() + (target > 0).float().mean()))


@pytest.mark.parametrize("kind", REFERENCES)
def test_extreme_logits_have_finite_gradients(kind):
    logits = torch.tensor([[-1e4, 1e4]] * 2, requires_grad=True)
    loss, _ = DomainLoss(kind)(logits, torch.ones(2, 2, dtype=torch.bool), torch.arange(2) > 0)
    assert loss.isfinite() and torch.autograd.grad(loss, logits)[0].isfinite().all()


def test_an_unknown_loss_is_an_error():
    with pytest.raises(UserError, match="least_squares"):
        DomainLoss("hinge")


def test_the_reversal_ramps_up_from_zero():
    progress = torch.tensor([0, 0.2, 1])
    assert Reversal(2).at(progress).tolist() == pytest.approx([0, 2 * math.tanh(1), 2], abs=1e-3)
    assert Reversal(2, ramp=None).at(progress).tolist() == [2, 2, 2]
