"""The soft threshold, and the price that it lets a gate learn from."""

import pytest
import torch

from sut_runtime.training.losses import batch_loss, dev_loss
from sut_runtime.training.recipe import LossRecipe
from sut_runtime.training.validation import Validation
from tests.models import random_reference, small_spec
from tests.training.toy import BATCH


def states(model, threshold, softness):
    return model(BATCH.source_ids, BATCH.input_ids, threshold, softness=softness).decoder.states


@pytest.mark.parametrize(("threshold", "softness"), [(0, 1.5), (1, 1.5), (0.3, 1e-6), (0.8, 1e-6)])
def test_at_the_ends_and_when_narrow_it_is_the_served_threshold(threshold, softness):
    model = random_reference(small_spec())
    torch.testing.assert_close(states(model, threshold, softness), states(model, threshold, 0))


def test_states_do_not_jump_as_tokens_cross_a_soft_threshold():
    model = random_reference(small_spec(translator=False, attention_top_k=5, ff_top_k=3))

    def largest_jump(softness):
        path = torch.stack([states(model, 0.6 + i / 1000, softness) for i in range(40)])
        return path.diff(dim=0).abs().max()

    assert largest_jump(1.5) < largest_jump(0) / 20


@pytest.mark.parametrize("stack", ["encoder", "decoder"])
def test_a_dearer_step_teaches_each_gate_to_halt_sooner(stack):
    def steps_after_training(step_price):
        model = random_reference(small_spec())
        gate = model.get_submodule(f"{stack}.gate").requires_grad_()
        optimiser = torch.optim.Adam(gate.parameters(), 0.02)
        recipe = LossRecipe(drawn_share=1, oracle_weight=0, prior_weight=0, step_price=step_price)
        for _ in range(10):
            optimiser.zero_grad()
            batch_loss(model, BATCH, recipe)[0].backward()
            optimiser.step()
        return getattr(model(BATCH.source_ids, BATCH.input_ids, 0.8), stack).steps.float().mean()

    assert steps_after_training(0.5) < steps_after_training(1e-6) - 0.3


def test_the_best_weights_are_chosen_with_the_price_counted():
    before, after = Validation(0.5, 2.0, 0.6, 0.1, [3, 3]), Validation(0.5, 2.05, 0.6, 0.1, [2, 3])
    free, priced = LossRecipe(), LossRecipe(step_price=0.1)
    assert dev_loss(before, free) < dev_loss(after, free)
    assert dev_loss(before, priced) > dev_loss(after, priced)
