"""Muon for the block's matrices, AdamW for the rest."""

from typing import Any

import torch
from torch import Tensor, nn

from sut_runtime.training.recipe import ScheduleRecipe

_MOMENTUM = 0.95
_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)  # Jordan et al. 2024
_NEWTON_SCHULZ_ROUNDS = 5
_MATRICES = ("key_value.weight", "query.weight", "output.weight", "up.weight", "down.weight")


class Optimiser:
    """Implements Muon itself: torch's takes only 2-D tensors, and its bfloat16 is slow on CPUs."""

    def __init__(self, model: nn.Module, schedule: ScheduleRecipe) -> None:
        self._schedule = schedule
        trained = {name: p for name, p in model.named_parameters() if p.requires_grad}
        self.parameters = list(trained.values())
        self._matrices = [p for name, p in trained.items() if name.endswith(_MATRICES)]
        self._momenta = [torch.zeros_like(matrix) for matrix in self._matrices]
        others = [p for name, p in trained.items() if not name.endswith(_MATRICES)]
        groups = [
            {"params": [p for p in others if p.ndim > 1], "weight_decay": schedule.weight_decay},
            {"params": [p for p in others if p.ndim == 1], "weight_decay": 0.0},
        ]
        self._adam = torch.optim.AdamW(groups, betas=(0.9, schedule.adam_beta2), fused=True)
        for parameter in self.parameters:
            parameter.grad = torch.zeros_like(parameter)

    @property
    def gradients(self) -> list[Tensor]:
        return [p.grad for p in self.parameters if p.grad is not None]

    @torch.no_grad()
    def step(self, update: int) -> None:
        """Apply the gradients as update number `update` (from 0), and clear them."""
        schedule = self._schedule
        factor = rate_factor(schedule, update)
        for group in self._adam.param_groups:
            group["lr"] = schedule.other_rate * factor
        self._adam.step()
        rate = schedule.matrix_rate * factor
        for matrix, momentum in zip(self._matrices, self._momenta, strict=True):
            assert matrix.grad is not None
            momentum.lerp_(matrix.grad, 1 - _MOMENTUM)
            direction = _orthogonalise(matrix.grad.lerp(momentum, _MOMENTUM))
            matrix.mul_(1 - rate * schedule.weight_decay)
            matrix.add_(direction, alpha=-rate * 0.2 * max(matrix.shape[-2:]) ** 0.5)
        for gradient in self.gradients:
            gradient.zero_()

    def state_dict(self) -> dict[str, Any]:
        return {"momenta": self._momenta, "adam": self._adam.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for momentum, saved in zip(self._momenta, state["momenta"], strict=True):
            momentum.copy_(saved)
        self._adam.load_state_dict(state["adam"])


def rate_factor(schedule: ScheduleRecipe, update: int) -> float:
    """Linear warm-up, a plateau, then linear decay."""
    rising = (update + 1) / max(schedule.warmup_updates, 1)
    falling = (schedule.updates - update) / max(schedule.decay_share * schedule.updates, 1)
    return min(1.0, rising, falling)


def _orthogonalise(gradient: Tensor) -> Tensor:
    """Push each expert's singular values towards 1, all experts in one batch."""
    tall = gradient.shape[-2] > gradient.shape[-1]
    x = gradient.view(-1, *gradient.shape[-2:])
    x = x.mT if tall else x
    x = x / (x.norm(dim=(1, 2), keepdim=True) + 1e-12)
    a, b, c = _NEWTON_SCHULZ
    for _ in range(_NEWTON_SCHULZ_ROUNDS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return (x.mT if tall else x).reshape(gradient.shape)
