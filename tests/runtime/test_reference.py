import numpy as np
import pytest
import torch
from hypothesis import given, settings
from torch.utils.flop_counter import FlopCounterMode

from sut_kernels.tensors import tensor_shapes
from sut_runtime.checkpoints.folder import open_folder
from sut_runtime.checkpoints.weights import load_reference
from sut_runtime.model.macs import MacCounter
from sut_runtime.model.reference import ReferenceModel
from sut_runtime.text.vocabulary import END_ID, PAD_ID
from tests.conformance import CONFORMANCE, SENTENCES
from tests.models import depth_adaptive_spec, random_reference, simplified_spec, small_spec
from tests.specs import model_specs, neighbour_specs


@pytest.mark.parametrize("index", [4, 14, 22])
@pytest.mark.parametrize("threshold", ["0.5", "1.0"])
def test_states_logits_and_steps_match_the_authors_code(conformance_model, index, threshold):
    model = load_reference(open_folder(conformance_model)).requires_grad_(False)
    run, expected = SENTENCES[index]["runs"][threshold], np.load(CONFORMANCE / "tensors.npz")
    inputs = torch.tensor([[END_ID, *run["greedy_ids"][:-1]]])
    output = model(torch.tensor([SENTENCES[index]["source_ids"]]), inputs, float(threshold))
    prefix = f"s{index}_t{threshold}"
    np.testing.assert_allclose(output.encoder.states, expected[f"{prefix}_encoder_out"], atol=1e-4)
    np.testing.assert_allclose(
        model.logits(output.decoder.states), expected[f"{prefix}_logits"], atol=1e-4
    )
    assert output.encoder.steps.tolist() == run["encoder_steps"]
    assert output.decoder.steps.tolist() == run["decoder_steps"]


@settings(max_examples=40)
@given(model_specs() | neighbour_specs())
def test_the_spec_lists_exactly_the_models_tensors(spec):
    state = ReferenceModel(spec).state_dict()
    assert {name: tuple(tensor.shape) for name, tensor in state.items()} == tensor_shapes(spec)


def test_padding_and_batch_mates_change_nothing():
    model = random_reference(small_spec())
    sources = torch.tensor([[5, 6, 7, 8, 2], [9, 2, PAD_ID, PAD_ID, PAD_ID]])
    inputs = torch.tensor([[2, 11, PAD_ID], [2, 12, 13]])
    together = model(sources, inputs, torch.tensor([0.4, 0.9])).decoder
    first = model(sources[:1], inputs[:1, :2], 0.4).decoder
    second = model(sources[1:, :2], inputs[1:], 0.9).decoder
    torch.testing.assert_close(together.states, torch.cat([first.states, second.states]))


def test_the_simplified_block_starts_as_its_norm_and_a_tenth_of_its_feed_forward():
    """Its paper's starting point: the identity, the softmax and the uniform weights add up to I."""
    model = ReferenceModel(simplified_spec(layers=1)).requires_grad_(False)
    ids, block = torch.tensor([[2, 5, 9, 7]]), model.decoder.layers[0]
    embedded = model.embeddings["target"][ids[0]] * 48**0.5 + model.decoder.positions[:4]
    normed, part = torch.nn.functional.layer_norm(embedded, (48,)), block.feed_forward
    expected = normed + 0.1 * part.down(torch.nn.functional.gelu(part.up(normed)))
    torch.testing.assert_close(model(None, ids).decoder.states, expected)


@pytest.mark.parametrize("make", [simplified_spec, depth_adaptive_spec])
def test_macs_are_those_of_the_matrices_that_a_lone_token_meets(make):
    model = random_reference(make())
    source = torch.tensor([[9]]) if model.encoder else None
    with FlopCounterMode(display=False) as counted:
        (steps,) = model(source, torch.tensor([[2]])).decoder.steps.tolist()
    counter = MacCounter(model.spec, 1, None)
    macs = counter.decoder([(0, steps)], logits=False) + (
        counter.source([2]) if model.encoder else 0
    )
    assert macs == counted.get_total_flops() // 2


def test_pre_norm_follows_the_equations_for_one_token():
    """The authors' checkpoint is post-norm, so this is pre-norm's independent oracle."""
    model = random_reference(small_spec(translator=False, pre_norm=True, final_norm=True))
    stack = model.decoder
    attention, feed_forward = stack.layers[0].self_attention, stack.layers[0].feed_forward

    def mix(router, x, expert):
        probs, chosen = router(x).softmax(0).topk(router.top_k)
        return sum(p * expert(e) for p, e in zip(probs / (probs.sum() + 1e-6), chosen, strict=True))

    def block(h, s):
        value = attention.key_value(attention.norm(s))[24:]  # the only key takes all the weight
        h = h + mix(
            attention.router, attention.norm(h), lambda e: value @ attention.output.weight[e]
        )
        x, up, down = feed_forward.norm(h), feed_forward.up, feed_forward.down
        gelu = torch.nn.functional.gelu
        return h + mix(
            feed_forward.router,
            x,
            lambda e: gelu(x @ up.weight[e] + up.bias[e]) @ down.weight[e] + down.bias[e],
        )

    h = s = model.embeddings["target"][END_ID] * 48**0.5 + stack.positions[0]
    settled, remaining = 0, 1
    for _ in range(4):
        h = block(h, s)
        s = settled + remaining * h
        go, halt = stack.gate(h).softmax(0)
        settled, remaining = settled + remaining * halt * h, remaining * go
    torch.testing.assert_close(
        model(None, torch.tensor([[END_ID]])).decoder.states[0], stack.final_norm(s)
    )
