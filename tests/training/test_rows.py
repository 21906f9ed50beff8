"""Mixed precision on a CPU pads rows, so that torch compiles few kernels."""

import pytest
import torch
from torch.overrides import TorchFunctionMode

from sut_runtime.model import rows
from sut_runtime.training.losses import batch_loss
from sut_runtime.training.recipe import LossRecipe
from tests.models import random_reference, small_spec
from tests.training.toy import BATCH


class _Heights(TorchFunctionMode):
    """The row counts of the products and activations that run in bfloat16."""

    def __init__(self):
        super().__init__()
        self.seen = set()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        compiled = function.__name__ in ("linear", "mm", "addmm", "gelu")
        if compiled and result.dtype == torch.bfloat16:
            self.seen.add(len(result))
        return result


def gradients(model):
    torch.manual_seed(0)
    loss, _ = batch_loss(model, BATCH, LossRecipe(step_price=0.02, exit_weight=0.3))
    return torch.autograd.grad(loss, list(model.parameters()))


def test_mixed_precision_meets_only_whole_blocks_of_rows():
    model = random_reference(small_spec())
    with torch.autocast("cpu", torch.bfloat16), _Heights() as heights:
        batch_loss(model, BATCH, LossRecipe(exit_weight=0.3))
    assert {height % 32 for height in heights.seen} == {0}


@pytest.mark.parametrize("pre_norm", [False, True])
def test_the_padding_changes_no_gradient(monkeypatch, pre_norm):
    model = random_reference(small_spec(pre_norm=pre_norm)).requires_grad_()
    plain = gradients(model)
    monkeypatch.setattr(rows, "_compiles_each_shape", lambda _: True)
    torch.testing.assert_close(gradients(model), plain)
