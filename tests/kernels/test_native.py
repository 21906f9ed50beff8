"""What the native backend promises beyond agreeing with the reference."""

import dataclasses
import random

import pytest
import torch

from sut_kernels.native import instruction_sets
from sut_kernels.spec import TopK
from sut_kernels.state import EMITTING
from sut_runtime.checkpoints.folder import open_folder
from sut_runtime.checkpoints.weights import load_reference
from sut_runtime.engine.messages import Forced, Sequence
from tests.conformance import RUNS
from tests.kernels.batches import WIDE, varied_sequences
from tests.models import (
    assert_matches_reference,
    enter_rows,
    layered_spec,
    make_engine,
    random_reference,
    random_sequence,
    rotary_spec,
    small_spec,
)


@pytest.fixture(params=instruction_sets())
def any_instruction_set(request, monkeypatch):
    monkeypatch.setenv("SUT_INSTRUCTION_SET", request.param)


@pytest.mark.usefixtures("any_instruction_set")
@pytest.mark.parametrize("dtype", ["float32", "int8"])
@pytest.mark.parametrize(
    "spec",
    [
        small_spec(**WIDE),
        small_spec(translator=False, **WIDE),
        layered_spec(**WIDE),
        layered_spec(head_width=32),
        rotary_spec(),
        rotary_spec(exits=True),
        rotary_spec(routing=TopK(experts=7, top_k=3, router_width=0)),
    ],
    ids=["translator", "lm", "layered", "blocks", "rotary", "exits", "mixture"],
)
def test_results_are_bit_identical_alone_and_in_any_batch(dtype, spec):
    reference, sequences = random_reference(spec), varied_sequences(spec, 60)

    def outcomes(updates):
        return {u.sequence_id: (u.input_steps, u.output, u.explored) for u in updates}

    alone = make_engine(reference, "native", dtype, threads=1)
    expected = outcomes(alone.run([sequence])[0] for sequence in sequences)
    for threads, max_batch, input_budget in [(2, 64, 500), (3, 7, 5), (1, 23, 64)]:
        sizes = {"max_batch": max_batch, "input_budget": input_budget}
        engine = make_engine(reference, "native", dtype, threads=threads, **sizes)
        assert outcomes(engine.run(random.Random(threads).sample(sequences, 60))) == expected


@pytest.mark.parametrize("dtype", ["float32", "int8"])
@pytest.mark.parametrize(
    "spec",
    [
        rotary_spec(ff_width=4203, layers=1, routing=TopK(experts=3, top_k=2, router_width=0)),
        small_spec(translator=False, steps=1, width=410, head_width=165, ff_width=500),
    ],
    ids=["gated", "with attention"],
)
def test_experts_that_are_cut_among_the_threads_give_the_same_bits(dtype, spec):
    """These experts are large enough to be cut, and end in part of a panel."""
    reference, sequences = random_reference(spec), varied_sequences(spec, 4)
    engines = [make_engine(reference, "native", dtype, threads=n) for n in (1, 2, 3, 5)]
    whole, *cut = ([engine.run([sequence])[0] for sequence in sequences] for engine in engines)
    for updates in cut:
        assert [update.output for update in updates] == [update.output for update in whole]
    if dtype == "float32":
        assert_matches_reference(reference, sequences[0], cut[-1][0])


def relu_model(bias, **sizes):
    """The lower the bias, the more of its feed-forward activations are zero."""
    spec = layered_spec(**sizes)
    for stack in spec.stacks.values():
        vars(stack.block.feed_forward).update(activation="relu", bias=True, gated=False)
    reference = random_reference(spec)
    for name, parameter in reference.named_parameters():
        parameter += bias * name.endswith("feed_forward.up.bias")
    return reference


@pytest.mark.usefixtures("any_instruction_set")
@pytest.mark.parametrize("bias", [0, -1, -1.5, -2, -99])
def test_skipping_zeros_is_right_and_changes_no_bit_whatever_shares_the_batch(bias):
    reference = relu_model(bias, ff_width=203)
    sequences = varied_sequences(reference.spec, 30)
    for dtype in ("int8", "float32"):
        engine = make_engine(reference, "native", dtype, input_budget=500)
        updates = engine.run(sequences)
        assert [u.output for u in updates] == [engine.run([s])[0].output for s in sequences]
    for sequence, update in zip(sequences, updates, strict=True):
        assert_matches_reference(reference, sequence, update)


@pytest.mark.skipif(len(instruction_sets()) < 3, reason="this CPU has no two to compare")
@pytest.mark.parametrize(
    "make_reference",
    [
        lambda: relu_model(-1.5, **WIDE),
        lambda: random_reference(small_spec(width=90, head_width=64, ff_width=77)),
        lambda: random_reference(layered_spec(width=21, head_width=45)),
        lambda: random_reference(layered_spec(head_width=64)),
        lambda: random_reference(rotary_spec()),
    ],
    ids=["sparse", "routed", "awkward", "blocks", "rotary"],
)
def test_x86_instruction_sets_give_the_same_bits(monkeypatch, make_reference):
    reference, outputs = make_reference(), []
    for name in instruction_sets()[:-1]:
        monkeypatch.setenv("SUT_INSTRUCTION_SET", name)
        updates = make_engine(reference, "native", "int8").run(varied_sequences(reference.spec, 30))
        outputs.append([update.output for update in updates])
    assert outputs == outputs[:1] * len(outputs)


@pytest.mark.usefixtures("any_instruction_set")
@pytest.mark.parametrize("make_spec", [small_spec, layered_spec])
def test_awkward_widths_match_the_reference(make_spec):
    reference = random_reference(make_spec(width=21, head_width=45))
    sequences = varied_sequences(reference.spec, 10)
    for sequence, update in zip(
        sequences, make_engine(reference, "native").run(sequences), strict=True
    ):
        assert_matches_reference(reference, sequence, update)


def test_asking_for_top_logprobs_changes_no_output():
    reference = random_reference(small_spec())
    fast = [random_sequence(reference.spec, random.Random(i), i) for i in range(20)]
    general = [dataclasses.replace(sequence, top_logprobs=1) for sequence in fast]
    engine = make_engine(reference, "native", "int8")
    for one, other in zip(engine.run(fast), engine.run(general), strict=True):
        assert (one.output.ids, one.output.logprobs) == (other.output.ids, other.output.logprobs)


@pytest.mark.usefixtures("any_instruction_set")
@pytest.mark.parametrize("width", [21, 48, 512])
def test_int8_does_not_saturate_at_the_extremes(width):
    """Every byte is 255 or 0 and every weight at its limit, so the int8 product is exact."""
    reference = random_reference(small_spec(translator=False, width=width))
    weights = reference.embeddings["output"]
    weights.copy_(torch.randn_like(weights).sign() / width)
    weights[4], weights[5] = 1 / width, -1 / width
    weights[6:8] = 0
    weights[6, ::16], weights[7, ::16] = (
        1 / 32,
        -1 / 32,
    )  # alone in their lanes, so the largest levels
    rows = torch.ones(3, width)
    rows[0, -1], rows[1, ::3], rows[2] = -1, -1, -4
    engine = make_engine(reference, "native", "int8")
    enter_rows(engine, [4, 4, 4], 0)
    state = engine.buffers.state
    decoder = state.stacks["decoder"].rows
    decoder.mixture[:3], decoder.status[:3], state.searches.candidates[:3] = rows, EMITTING, 53
    engine.backend.emit(3)
    ids, bits = state.sampled.candidates[:53, :, :3].permute(1, 2, 0)
    expected = (rows @ weights.T).log_softmax(1).gather(1, ids.long())
    assert ids.sort().values.tolist() == [list(range(53))] * 3
    torch.testing.assert_close(bits.view(torch.float32), expected, atol=1e-4, rtol=0)


@pytest.mark.usefixtures("any_instruction_set")
def test_int8_stays_close_to_the_authors_outputs(conformance_model):
    engine = make_engine(load_reference(open_folder(conformance_model)), "native", "int8")
    runs = [run for run in RUNS if run[1] == 1 and run[0]["index"] < 16]
    forced = [Forced(expected["greedy_ids"]) for _, _, expected in runs]
    sequences = [
        Sequence(id=i, source_ids=s["source_ids"], max_tokens=len(f.ids), search=f)
        for i, ((s, _, _), f) in enumerate(zip(runs, forced, strict=True))
    ]
    got = torch.tensor([p for update in engine.run(sequences) for p in update.output.logprobs])
    errors = (got - torch.tensor([p for _, _, e in runs for p in e["greedy_logprobs"]])).abs()
    assert 0 < errors.median() < 0.01
    assert errors.mean() < 0.05


@pytest.mark.usefixtures("any_instruction_set")
def test_the_16_bit_cache_and_embeddings_round_as_torch_does():
    """With no weights in the way, an entry is its bias and a row is its embedding."""
    values = torch.tensor([1.0, 1 + 2**-11, 1 + 3 * 2**-11, 65519, 65520, 6e-8, 2e-8, 6.1e-5, 0.0])
    values = torch.cat([values, -values, torch.randn(12) * 10.0 ** torch.arange(-7, 5)])
    spec = layered_spec(width=30, head_width=5)
    block = dataclasses.replace(spec.encoder.block, norm=spec.decoder.block.norm)
    encoder = dataclasses.replace(spec.encoder, block=block, embedding_scale=1.0, positions=None)
    reference = random_reference(dataclasses.replace(spec, encoder=encoder))
    for parameter in reference.encoder.parameters():
        parameter.zero_()
    finite = values.half().float().nan_to_num(posinf=1, neginf=-1)
    reference.embeddings["source"][5] = finite
    engine = make_engine(reference, "native", "int8")
    engine.run([Sequence(id=0, source_ids=[5], max_tokens=1)])
    assert torch.equal(engine.buffers.state.stacks["encoder"].rows.mixture[0], finite)

    reference.encoder.layers[0].self_attention.key_value.bias.copy_(values)
    engine = make_engine(reference, "native", "int8")
    engine.run([Sequence(id=0, source_ids=[5], max_tokens=1)])
    assert torch.equal(engine.buffers.state.stacks["encoder"].cache.entries[0, 0], values.half())


@pytest.mark.usefixtures("any_instruction_set")
@pytest.mark.parametrize(
    ("make_reference", "cache"),
    [
        (lambda: random_reference(layered_spec(head_width=64)), torch.int8),
        (lambda: relu_model(0, head_width=32, ff_width=203), torch.int8),
        (lambda: relu_model(-1.5, ff_width=203), torch.float16),
        (lambda: random_reference(small_spec(head_width=32)), torch.float16),
    ],
    ids=["blocks", "blocks and dense rows", "sparse rows", "routed"],
)
def test_int8_stays_close_to_float32_in_each_format_of_cache_and_rows(make_reference, cache):
    reference, ids = make_reference(), list(range(10, 50))
    forced = [Sequence(id=0, source_ids=ids[::-1], max_tokens=len(ids), search=Forced(ids))]
    exact, rounded = (make_engine(reference, "native", dtype) for dtype in ("float32", "int8"))
    assert rounded.buffers.state.stacks["decoder"].cache.entries.dtype == cache
    wanted, got = (torch.tensor(e.run(forced)[0].output.logprobs) for e in (exact, rounded))
    assert 0 < (got - wanted).abs().median() < 0.05 * wanted.std()


def test_int8_is_not_thrown_by_a_dimension_that_all_tokens_share():
    """As in T5: an embedding dimension that hardly varies meets a very large activation."""
    reference = random_reference(layered_spec())
    reference.embeddings["output"][:, 0] = 0.5 + reference.embeddings["output"][:, 0] / 200
    reference.decoder.final_norm.weight[0] = 200
    forced = Forced(list(range(10, 40)))
    sequence = Sequence(id=0, source_ids=[5, 6, 9], max_tokens=30, search=forced)
    (update,) = make_engine(reference, "native", "int8").run([sequence])
    assert_matches_reference(reference, sequence, update, tolerance=0.15)


def test_int8_rounds_the_last_experts_more_finely_where_an_attention_sink_meets_them(monkeypatch):
    """As in Granite: one input of the last layer's experts is huge, and its weights must cancel."""
    reference = random_reference(rotary_spec(routing=TopK(experts=3, top_k=3, router_width=0)))
    weights, last = reference.state_dict(), "decoder.layers.1.feed_forward"
    weights[f"{last}.norm.weight"][9] *= 200
    for matrix in ("router.scores", "gate_proj", "up_proj"):
        weights[f"{last}.{matrix}.weight"][:, 9] /= 200
    sequence = Sequence(id=0, prompt_ids=[5], max_tokens=40, search=Forced(list(range(10, 50))))

    def log_probs(dtype):
        (update,) = make_engine(reference, "native", dtype).run([sequence])
        return torch.tensor(update.output.logprobs)

    exact, boosted = log_probs("float32"), log_probs("int8")
    monkeypatch.setattr("sut_kernels.sink._BOOST", 1)
    assert (boosted - exact).norm() < 0.5 * (log_probs("int8") - exact).norm()
