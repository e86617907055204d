"""Whether this build of torch has code for a GPU."""

import re
import warnings

import torch

from mmillume.errors import UserError


def check_card(device: torch.device) -> None:
    """Refuse an NVIDIA card that would fail at its first kernel, as a V100 does in new wheels."""
    if device.type != "cuda" or torch.version.hip:
        return
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # torch's own account runs to many lines
        card, built = torch.cuda.get_device_capability(device), torch.cuda.get_arch_list()
    targets = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(built))
    # Machine code serves later cards of its own generation, and PTX serves all later cards.
    if targets and not any(
        (int(major), int(minor)) <= card and (kind == "compute" or int(major) == card[0])
        for kind, major, minor in targets
    ):
        raise UserError(
            f"torch {torch.__version__} has no code for the {torch.cuda.get_device_name(device)} "
            f"(sm_{card[0]}{card[1]}), only for {', '.join(built)}. Install a build that has, from "
            "pytorch.org, or set CUDA_VISIBLE_DEVICES=-1 to use the CPU."
        )
