import pytest
import torch

from mmillume.compat.cards import check_card
from mmillume.errors import UserError

BUILT = ["sm_75", "sm_80", "sm_86", "sm_90a", "sm_100", "compute_120"]


@pytest.mark.parametrize(
    "card, runs",
    [((6, 1), False), ((7, 0), False), ((7, 5), True), ((8, 9), True), ((13, 0), True)],
)
def test_a_card_needs_code_of_its_generation_or_earlier_ptx(monkeypatch, card, runs):
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: BUILT)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: card)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "Tesla")
    if runs:
        assert check_card(torch.device("cuda")) is None
    else:
        with pytest.raises(UserError, match=rf"no code for the Tesla \(sm_{card[0]}{card[1]}\)"):
            check_card(torch.device("cuda"))
