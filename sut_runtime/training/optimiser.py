"""Muon for the block's matrices, AdamW for the rest."""

from typing import Any

import torch
from torch import Tensor, nn

from sut_kernels import training
from sut_runtime.training.recipe import ScheduleRecipe

_MOMENTUM = 0.95
_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)  # Jordan et al. 2024
_NEWTON_SCHULZ_ROUNDS = 5
_GROUP_VALUES = 2**16  # so that a group stays in a CPU's cache
_MATRICES = ("key_value.weight", "query.weight", "output.weight", "up.weight", "down.weight")


class Optimiser:
    """Implements Muon itself: torch's takes only 2-D tensors, and its bfloat16 is slow on CPUs."""

    def __init__(self, model: nn.Module, schedule: ScheduleRecipe) -> None:
        self._schedule = schedule
        trained = {name: p for name, p in model.named_parameters() if p.requires_grad}
        self.parameters = list(trained.values())
        self._matrices = [p for name, p in trained.items() if name.endswith(_MATRICES)]
        self._momenta = [torch.zeros_like(matrix) for matrix in self._matrices]
        self._groups = _grouped(self._matrices)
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
            matrix.grad.lerp_(momentum, _MOMENTUM)
        for alike in self._groups:
            gradients = [_wide(matrix.grad) for matrix in alike if matrix.grad is not None]
            directions = _orthogonalise(torch.cat(gradients)).split(list(map(len, gradients)))
            for wide, direction in zip(map(_wide, alike), directions, strict=True):
                if schedule.weight_decay:
                    wide.mul_(1 - rate * schedule.weight_decay)
                wide.add_(direction, alpha=-rate * 0.2 * wide.shape[2] ** 0.5)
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


def _wide(matrix: Tensor) -> Tensor:
    """A view as [experts, shorter side, longer side]."""
    batch = matrix.view(-1, *matrix.shape[-2:])
    return batch.mT if batch.shape[1] > batch.shape[2] else batch


def _grouped(matrices: list[nn.Parameter]) -> list[list[nn.Parameter]]:
    """Groups small matrices of one shape, for which a call costs more than its arithmetic."""
    by_shape: dict[tuple[int, ...], list[list[nn.Parameter]]] = {}
    for matrix in matrices:
        groups = by_shape.setdefault(_wide(matrix).shape[1:], [])
        if not groups or sum(m.numel() for m in (*groups[-1], matrix)) > _GROUP_VALUES:
            groups.append([])
        groups[-1].append(matrix)
    return [group for groups in by_shape.values() for group in groups]


def _orthogonalise(x: Tensor) -> Tensor:
    """Pushes the singular values of each of a batch of wide matrices towards 1."""
    x = x / (x.norm(dim=(1, 2), keepdim=True) + 1e-12)
    a, b, c = _NEWTON_SCHULZ
    product = training.batched_product if x.is_cpu and training.available() else torch.bmm
    for _ in range(_NEWTON_SCHULZ_ROUNDS):
        gram = product(x, x.mT)
        factor = product(gram, gram).mul_(c).add_(gram, alpha=b)
        factor.diagonal(dim1=1, dim2=2).add_(a)
        x = product(factor, x)
    return x
