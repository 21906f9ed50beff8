"""Muon's update, against its definition."""

import pytest
import torch
from torch import nn

from sut_kernels import training
from sut_runtime.training.optimiser import Optimiser
from sut_runtime.training.recipe import ScheduleRecipe


@pytest.mark.parametrize("kernels", [True, False])
def test_each_matrix_moves_along_its_own_gradients_singular_vectors(monkeypatch, kernels):
    if not kernels:
        monkeypatch.setattr(training, "_kernels", None)
    torch.manual_seed(0)
    shapes = {"query": (3, 10, 21), "output": (3, 21, 10), "key_value": (21, 10), "up": (2, 7, 7)}
    model = nn.ModuleDict(
        {name: nn.ParameterDict({"weight": torch.ones(shape)}) for name, shape in shapes.items()}
    )
    model["other"] = nn.Linear(2, 2)
    schedule = ScheduleRecipe(matrix_rate=0.5, weight_decay=0.2, warmup_updates=0)
    optimiser, expected = Optimiser(model, schedule), {}
    for name, shape in shapes.items():
        left, values, right = torch.linalg.svd(model[name].weight.grad.normal_(), False)
        values = values / values.norm(dim=-1, keepdim=True)
        for _ in range(5):
            values = 3.4445 * values - 4.7750 * values**3 + 2.0315 * values**5
        direction = left * values[..., None, :] @ right
        expected[name] = 0.9 - 0.5 * 0.2 * max(shape[-2:]) ** 0.5 * direction
    optimiser.step(0)
    found = {name: model[name].weight.detach() for name in shapes}
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-4)
