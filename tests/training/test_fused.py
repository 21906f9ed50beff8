"""The C++ training kernels give the loss and the gradients of torch's own operations."""

import random

import pytest
import torch

from sut_kernels import training
from sut_runtime.model.reference import ReferenceModel
from sut_runtime.training.batches import Batch
from sut_runtime.training.examples import Example
from sut_runtime.training.losses import batch_loss
from sut_runtime.training.recipe import read_recipe

pytestmark = pytest.mark.skipif(not training.available(), reason="they are for x86-64 Linux")

# No width is a whole number of vectors, and each leaves a different tail.
AWKWARD = {"width": 22, "heads": 3, "head_width": 7, "ff_width": 83, "experts": 5, "top_k": 3}
CASES = {
    "post-norm": ({}, {}),
    "pre-norm, with priced steps": ({"pre_norm": True}, {"loss.step_price": 0.01}),
    "whole vectors": ({"width": 64, "head_width": 16, "ff_width": 128, "max_distance": 8}, {}),
    "clamped at 1": ({"max_distance": 1, "head_width": 40, "activation": "relu"}, {}),
    "idle experts": ({"experts": 37, "top_k": 1, "router_width": 9}, {}),
    "every expert": ({"experts": 2, "top_k": 2}, {}),
    "dense": ({"architecture": "transformer", "experts": 0, "top_k": 1}, {}),
    "exits": ({"architecture": "depth-adaptive", "experts": 0, "top_k": 1}, {}),
    "parallel": ({"block": "parallel"}, {"task": "generate"}),
}


@pytest.fixture(params=training.extensions())
def _each_build(request, monkeypatch):
    monkeypatch.setattr(training, "_kernels", training.extensions()[request.param])


def loss_and_gradients(case, lengths, *, fused):
    shape, settings = CASES[case]
    shape = {f"model.{key}": value for key, value in (AWKWARD | shape).items()}
    base = {
        "task": "translate",
        "data.train": ["unused"],
        "depth.steps": 3,
        "model.vocab_size": 300,
    }
    recipe = read_recipe(None, base | shape | settings)
    torch.manual_seed(0)
    model = ReferenceModel(recipe.new_shape().to_spec(), fused=fused)
    assert model.decoder.fused == fused
    with torch.no_grad():
        for parameter in model.parameters():  # biases and relative positions start as zeros
            parameter += 0.1 * torch.randn_like(parameter)
    rng = random.Random(0)
    examples = [
        Example(
            rng.choices(range(4, 300), k=n if model.encoder else 0), rng.choices(range(4, 300), k=m)
        )
        for n, m in zip(lengths, reversed(lengths), strict=True)
    ]
    loss, _ = batch_loss(model, Batch.of(examples, torch.device("cpu")), recipe.loss)
    loss.backward()
    return {"loss": loss.detach()} | {name: p.grad for name, p in model.named_parameters()}


@pytest.mark.usefixtures("_each_build")
@pytest.mark.parametrize("lengths", [(1,), (70, 17, 1, 16, 33, 5)], ids=["one token", "ragged"])
@pytest.mark.parametrize("case", CASES)
def test_the_kernels_agree_with_torch(case, lengths):
    expected, found = (loss_and_gradients(case, lengths, fused=fused) for fused in (False, True))
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=2e-5)


@pytest.mark.usefixtures("_each_build")
def test_the_kernels_give_the_same_bits_on_any_number_of_threads():
    def gradients(threads):
        torch.set_num_threads(threads)
        torch.manual_seed(0)
        shapes = (
            (300, 50),
            (300, 3),
            (3, 50, 20),
            (3, 20, 50),
            (3, 50),
            (300, 40),
            (2, 10, 9),
            (50,),
        )
        tensors = [torch.randn(shape, requires_grad=True) for shape in shapes]
        x, scores, query, output, bias, keys_values, relative, gain = tensors
        choice = training.route(scores, 2)
        queries = training.spread(training.layer_norm(x, gain, gain, 1e-5), query, None, choice)
        keys = training.Keys(30, torch.arange(0, 301, 30), 30, causal=False)
        attended = training.attend(queries, keys_values, relative, torch.arange(300), keys, 2, 0.1)
        result = training.join(attended, output, bias, choice)
        return result, torch.autograd.grad(result, tensors, torch.randn_like(result))

    before = torch.get_num_threads()
    try:
        torch.testing.assert_close(gradients(3), gradients(1), rtol=0, atol=0)
    finally:
        torch.set_num_threads(before)


def test_a_block_that_the_kernels_lack_runs_on_torch():
    settings = {"task": "generate", "data.train": ["unused"], "model.block": "simplified"}
    spec = read_recipe(None, settings | {"model.width": 64}).new_shape().to_spec()
    assert not ReferenceModel(spec, fused=True).decoder.fused
