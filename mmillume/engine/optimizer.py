"""An optimiser step that clips, skips non-finite gradients and never waits for the device."""

from collections.abc import Sequence
from typing import Any

import torch
from mmdet.registry import PARAM_SCHEDULERS
from mmengine.optim import MultiStepLR, OptimWrapper
from torch import Tensor

from mmillume.errors import UserError

_FUSABLE = (torch.optim.SGD, torch.optim.Adam, torch.optim.AdamW)
_RESUMED = {"state", "accumulated"}


class GuardedOptimWrapper(OptimWrapper):
    """Takes over the optimiser and the clipping of the wrapper that the config describes."""

    def __init__(self, configured: Any, fuse: bool) -> None:
        clipping = dict(getattr(configured, "clip_grad_kwargs", None) or {"max_norm": torch.inf})
        self.max_norm = clipping.pop("max_norm", None)
        if type(configured) is not OptimWrapper or clipping not in ({}, {"norm_type": 2}):
            raise UserError(
                "optim_wrapper takes an optimizer, paramwise_cfg, accumulative_counts and "
                "clip_grad=dict(max_norm=...). Set the precision with model.speed."
            )
        optimizer = configured.optimizer
        # paramwise_cfg makes a group of each parameter, and each group launches its own kernels.
        groups: dict[str, dict] = {}
        for group in optimizer.param_groups:
            settings = {key: value for key, value in group.items() if key != "params"}
            merged = groups.setdefault(repr(settings), {**settings, "params": []})
            merged["params"] += [p for p in group["params"] if p.requires_grad]
        optimizer.param_groups = [group for group in groups.values() if group["params"]]
        super().__init__(optimizer, configured._accumulative_counts)
        self._accumulated: list[Tensor] = []
        self.parameters: list[Tensor] = [p for g in optimizer.param_groups for p in g["params"]]
        self.fused = (
            fuse
            and type(optimizer) in _FUSABLE
            and self.parameters[0].device.type in ("cpu", "cuda")
        )
        self._prepare()

    def _prepare(self) -> None:
        for group in self.optimizer.param_groups:
            if "fused" in group:
                group["fused"] = self.fused or None
            for parameter in group["params"]:
                state = self.optimizer.state[parameter]
                if group.get("momentum") and type(self.optimizer) is torch.optim.SGD:
                    # Else a skipped first step would leave it uninitialised.
                    state.setdefault("momentum_buffer", torch.zeros_like(parameter))
                # Fused kernels walk memory, so the layouts must agree.
                for name, value in state.items():
                    if name != "step" and torch.is_tensor(value):
                        state[name] = torch.empty_like(parameter).copy_(value)

    def state_dict(self) -> dict:
        pending = {"accumulated": self._accumulated} if self._accumulated else {}
        return super().state_dict() | pending

    def load_state_dict(self, state_dict: dict) -> None:
        super().load_state_dict(state_dict)
        pending = zip(self.parameters, state_dict.get("accumulated", ()))
        self._accumulated = [torch.empty_like(p).copy_(gradient) for p, gradient in pending]
        self._prepare()

    def resume(self, saved: dict) -> bool:
        """Take over a saved optimiser's state, if that was of this kind and grouped alike.

        The rates stay the config's, so that a run can go on with a lower one or for longer.
        """
        own, defaults = self.state_dict(), self.optimizer.defaults
        # Settings that are numbers tell the kinds apart; flags come and go with torch's releases.
        numbers = {key for key, value in defaults.items() if not isinstance(value, bool | None)}
        sizes = [
            [len(group["params"]) for group in state["param_groups"]] for state in (own, saved)
        ]
        if sizes[0] != sizes[1] or not numbers <= saved["param_groups"][0].keys():
            return False
        self.load_state_dict(own | {key: saved[key] for key in saved.keys() & _RESUMED})
        return True

    def step(self, loss: Tensor, gradients: Sequence[Tensor]) -> Tensor:
        """Apply ``gradients`` unless they or ``loss`` are not finite, and return their norm.

        With ``accumulative_counts``, the mean of that many calls' gradients is applied at once.
        """
        norm = total_norm(gradients)
        if self._accumulative_counts == 1 and not self._accumulated:
            self._apply(loss, gradients, norm)
            return norm
        sound, share = (norm + loss).isfinite(), self.scale_loss(torch.ones(())).item()
        self._accumulated = self._accumulated or list(map(torch.zeros_like, self.parameters))
        for total, gradient in zip(self._accumulated, gradients):
            total.add_(torch.where(sound, gradient, 0), alpha=share)
        self._inner_count += 1
        if self.should_update():
            self._apply(loss.new_zeros(()), self._accumulated, total_norm(self._accumulated))
            self._accumulated = []
        return norm

    def _apply(self, loss: Tensor, gradients: Sequence[Tensor], norm: Tensor) -> None:
        for parameter, gradient in zip(self.parameters, gradients):
            parameter.grad = gradient
        broken = ~(norm + loss).isfinite()
        excess = (norm / self.max_norm).clamp(min=1)
        if self.fused:  # the kernel's hooks for loss scaling do both jobs at no cost
            self.optimizer.grad_scale, self.optimizer.found_inf = excess, broken.float()
            self.optimizer.step()
        elif not broken:
            torch._foreach_mul_(list(gradients), excess.reciprocal())
            self.optimizer.step()
        self.optimizer.zero_grad()


def total_norm(gradients: Sequence[Tensor]) -> Tensor:
    return torch.linalg.vector_norm(torch.stack(torch._foreach_norm(list(gradients))))


@PARAM_SCHEDULERS.register_module()
class LateDropLR(MultiStepLR):
    """Multiplies the rate by ``gamma`` after ``share`` of the run, however long that is."""

    def __init__(self, optimizer: OptimWrapper, end: int, share: float = 5 / 7, **kwargs: Any):
        super().__init__(optimizer, milestones=[max(1, round(share * end))], end=end, **kwargs)
