"""Comparing a part of the fast path with the plain path, at its first use."""

import functools
import logging
from collections.abc import Callable

import torch
from mmengine.logging import print_log
from torch import Tensor

TOLERANCE = 0.05  # bf16 and the order of sums stay well below it, and a wrong kernel far above
Check = Callable[[torch.device], str | None]


def self_check(part: str) -> Callable[[Callable[[torch.device], bool]], Check]:
    """Turn a test of whether ``part`` is right on a device into "why not", or None, said once."""

    def decorate(test: Callable[[torch.device], bool]) -> Check:
        @functools.cache
        def problem(device: torch.device) -> str | None:
            try:
                plain = torch.autocast(device.type, enabled=False)
                with torch.inference_mode(False), torch.enable_grad(), plain:
                    if test(device):
                        return None
                reason = "its results differ from the plain path's"
            except Exception as error:  # a missing compiler, an old card, another vendor's library
                reason = describe(error)
            going_without(part, reason)
            return f"{part}: {reason}"

        return functools.update_wrapper(problem, test)

    return decorate


def agree(actual: list[Tensor], expected: list[Tensor]) -> bool:
    """Whether the tensors of ``actual``, taken together, equal ``expected`` within rounding."""
    if [x.shape for x in actual] != [x.shape for x in expected]:
        return False
    error = size = 0.0
    for found, wanted in zip(actual, expected):
        finite = wanted.isfinite()
        if not torch.equal(found.isfinite(), finite):
            return False
        error += float(torch.where(finite, found.float() - wanted.float(), 0).norm()) ** 2
        size += float(torch.where(finite, wanted.float(), 0).norm()) ** 2
    return error <= TOLERANCE**2 * size


def describe(error: BaseException) -> str:
    """An error in one line."""
    return ": ".join([type(error).__name__, *str(error).strip().splitlines()[:1]])[:200]


def going_without(part: str, reason: str) -> None:
    print_log(f"Going on without {part} ({reason}).", "current", logging.WARNING)
