"""One suite for every backend: each must agree with the reference model."""

import dataclasses
import math
import random
from unittest import mock

import pytest
import torch
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from sut_kernels.features import BASELINE, UnknownFeatureError, features_of
from sut_kernels.spec import FeedForward
from sut_kernels.state import ENTERING, FREE, LIVE, NEVER_EMITS, STOPPED
from sut_runtime.engine.engine import Engine
from sut_runtime.engine.messages import Beam, Forced, Sampling, Sequence
from sut_runtime.engine.options import EngineOptions
from sut_runtime.model.reference import ReferenceModel
from tests.models import (
    assert_matches_reference,
    depth_adaptive_spec,
    enter_rows,
    layered_spec,
    make_engine,
    ordinary_ids,
    random_reference,
    random_sequence,
    rotary_spec,
    small_spec,
)
from tests.specs import language_model_specs, model_specs, neighbour_specs

BACKENDS = ["torch", "native", "triton"]
# Triton's interpreter is some thousand times slower than the others.
EXAMPLES = {"torch": 50, "native": 150, "triton": 10}
LONGEST = {"torch": 12, "native": 24, "triton": 3}


def mixed_sequences(spec, rng, longest):
    forced = ordinary_ids(spec, spec.decoder, rng, rng.randint(1, longest))
    kinds = [{}, {}, {"search": Forced(forced), "max_tokens": len(forced)}]
    kinds.append({"search": Beam(2)} if spec.encoder else {"top_logprobs": 2})
    return [
        random_sequence(spec, rng, i, longest=longest, trace=rng.random() < 0.5, **kind)
        for i, kind in enumerate(kinds)
    ]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("specs", "divisor"), [(model_specs, 1), (language_model_specs, 2), (neighbour_specs, 1)]
)
def test_random_shapes_match_the_reference(backend, specs, divisor):
    @settings(max_examples=EXAMPLES[backend] // divisor, phases=[Phase.generate])
    @given(specs(), st.integers(0, 1000))
    def check(spec, seed):
        reference = random_reference(spec, seed)
        sequences = mixed_sequences(spec, random.Random(seed), LONGEST[backend])
        updates = make_engine(reference, backend).run(sequences)
        for sequence, update in zip(sequences, updates, strict=True):
            assert_matches_reference(reference, sequence, update)

    check()


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_row_attends_to_keys_of_several_blocks_and_splits(backend):
    """The prompt's entries come from `native`, which is quick."""
    reference = random_reference(rotary_spec(max_positions=2048, layers=1))
    fields = {"prompt_ids": [8 + n % 41 for n in range(304)], "max_tokens": 2, "shares_cache": True}
    first, engine = make_engine(reference, "native"), make_engine(reference, backend)
    first.run([Sequence(id=0, **fields)])
    theirs, ours = (e.buffers.state.stacks["decoder"].cache for e in (first, engine))
    ours.entries.copy_(theirs.entries)
    engine.scheduler._cache, sequence = first.scheduler._cache, Sequence(id=1, **fields)
    (update,) = engine.run([sequence])
    assert update.reused_tokens == 304
    assert_matches_reference(reference, sequence, update)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_token_that_exits_writes_no_entry_for_a_later_loop(backend):
    reference = random_reference(rotary_spec(exits=True))
    engine = make_engine(reference, backend)
    sequence = Sequence(id=0, prompt_ids=[5, 6], threshold=0.6, max_tokens=6, min_tokens=7)
    (update,) = engine.run([sequence])
    assert_matches_reference(reference, sequence, update)
    assert update.input_steps == [3, 3]
    assert len(set(update.output.steps)) > 1
    for entries in engine.buffers.state.stacks["decoder"].cache.entries:
        written = entries[:, 0].isfinite().view(-1, 3).sum(dim=1)
        assert written[written > 0].tolist() == update.input_steps + update.output.steps


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_token_that_leaves_the_sweep_runs_no_later_layer_but_is_seen_there(backend):
    reference = random_reference(depth_adaptive_spec())
    sequence = Sequence(id=0, source_ids=[5, 9], threshold=0.5, max_tokens=5, min_tokens=6)
    (update,) = make_engine(reference, backend).run([sequence])
    assert_matches_reference(reference, sequence, update)
    assert len(set(update.output.steps)) > 1
    reference.decoder.layers[1].feed_forward.down.weight.fill_(math.nan)
    engine, shallow = make_engine(reference, backend), dataclasses.replace(sequence, threshold=0)
    (update,) = engine.run([shallow])
    assert (update.error, update.output.steps) == (None, [1] * 5)
    written = engine.buffers.state.stacks["decoder"].cache.entries[:, :, 0].isfinite()
    assert written.sum(dim=1).tolist() == [2 + 5] * 3


def test_a_trace_has_nothing_of_the_sequence_that_had_its_slot_before():
    reference = random_reference(small_spec(steps=8))
    scored = Sequence(id=0, source_ids=[5, 2], search=Forced([8, 7, 6]), max_tokens=3)
    quick = dataclasses.replace(scored, id=1, max_steps=1)
    traced = Sequence(id=2, source_ids=[9, 2], max_tokens=4, min_tokens=4, max_steps=2, trace=True)
    engine = make_engine(reference, "native")
    engine.scheduler.add([quick, scored])
    assert [update.sequence_id for update in engine.step()] == [quick.id]
    assert_matches_reference(reference, traced, engine.run([traced])[0])


def test_a_trace_has_nothing_of_the_row_that_made_an_end_token_in_its_slot():
    reference = random_reference(small_spec(translator=False, steps=4))
    engine = make_engine(reference, "native", input_budget=4)
    tries = (Sequence(id=n, max_tokens=3, search=Sampling(9.0, seed=n)) for n in range(200))
    end = reference.spec.special_tokens.end
    assert any(engine.run([sequence])[0].output.ids[-1] == end for sequence in tries)
    traced = Sequence(id=0, prompt_ids=[*range(4, 16)], max_tokens=2, max_steps=2, trace=True)
    assert_matches_reference(reference, traced, engine.run([traced])[0])


@pytest.mark.parametrize("backend", BACKENDS)
def test_no_trace_is_written_unless_it_is_asked_for(backend):
    reference = random_reference(small_spec(translator=False, steps=2))
    engine = make_engine(reference, backend, separate=True)
    trace = engine.buffers.state.stacks["decoder"].trace
    for number, wanted in enumerate((True, False)):
        trace.halts.fill_(-1), trace.experts.fill_(-1)
        sequence = Sequence(id=number, prompt_ids=[5], max_tokens=2, min_tokens=3, trace=wanted)
        assert_matches_reference(reference, sequence, engine.run([sequence])[0])
        assert [bool((x >= 0).any()) for x in (trace.halts, trace.experts)] == [wanted] * 2


@pytest.mark.parametrize("backend", BACKENDS)
def test_one_expert_may_take_all_of_17_rows(backend):
    reference = random_reference(small_spec(translator=False, steps=2, ff_top_k=1))
    router = reference.decoder.layers[0].feed_forward.router
    router.hidden.weight.zero_()
    engine = make_engine(reference, backend)
    sequence = Sequence(id=0, prompt_ids=list(range(4, 21)), max_tokens=1)
    assert_matches_reference(reference, sequence, engine.run([sequence])[0])
    assert sorted(engine.take_assignments()["decoder.feed_forward"]) == [0, 0, 18 * 2]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("status", [FREE, STOPPED], ids=["no rows", "all rows halted"])
def test_a_tick_with_nothing_live_changes_nothing(backend, status):
    engine = make_engine(random_reference(small_spec()), backend)
    state = engine.buffers.state
    for stack in state.stacks.values():
        stack.rows.status.fill_(status)
    before = [tensor.clone() for tensor in tensors_of(state)]
    for rows in (0, 1, 17):
        for stack in state.stacks:
            engine.backend.tick(stack, rows)
        engine.backend.emit(rows)
        engine.backend.project_source(rows if status == FREE else 0)
    torch.testing.assert_close(tensors_of(state), before, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("backend", BACKENDS)
def test_rows_past_the_bound_are_left_alone(backend):
    engine = make_engine(random_reference(small_spec(translator=False)), backend)
    enter_rows(engine, [5, 6], NEVER_EMITS)
    engine.backend.tick("decoder", 1)
    assert engine.buffers.state.stacks["decoder"].rows.status[:2].tolist() == [LIVE, ENTERING]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("max_steps", [None, 3])
def test_a_token_writes_one_entry_more_than_its_steps_up_to_the_limit(backend, max_steps):
    engine = make_engine(random_reference(small_spec(translator=False)), backend)
    sequence = Sequence(
        id=0, prompt_ids=list(range(4, 24)), threshold=0.7, max_steps=max_steps, max_tokens=1
    )
    (update,) = engine.run([sequence])
    steps = update.input_steps + update.output.steps
    assert len(set(steps)) >= 3
    entries = engine.buffers.state.stacks["decoder"].cache.entries[0]
    written = entries[:, 0].isfinite().view(-1, 4).sum(dim=1)
    assert written[written > 0].tolist() == [min(n + 1, max_steps or 4) for n in steps]
    assert sum(engine.take_assignments()["decoder.self_attention"]) == 3 * sum(steps)


@pytest.mark.parametrize("backend", BACKENDS)
def test_one_tick_takes_a_token_through_every_layer(backend):
    reference = random_reference(layered_spec())
    engine = make_engine(reference, backend)
    sequence = Sequence(id=0, source_ids=[5, 6, 9], max_tokens=2, min_tokens=3)
    with mock.patch.object(engine.backend, "tick", wraps=engine.backend.tick) as tick:
        (update,) = engine.run([sequence])
    assert [call.args[0] for call in tick.mock_calls[:3]] == ["encoder", "decoder", "decoder"]
    assert tick.call_count == 3 or engine.policy.runs_ahead
    assert (update.input_steps, update.output.steps) == ([2, 2, 2], [3, 3])
    assert_matches_reference(reference, sequence, update)
    written = engine.buffers.state.stacks["decoder"].cache.entries[:, :, 0].isfinite()
    assert written.sum(dim=1).tolist() == [3 + 2] * 3


def assert_refused(spec, backend, feature):
    options = EngineOptions(backend=backend, cache_tokens=8)
    with pytest.raises(UnknownFeatureError, match=f"{backend}.* does not implement {feature}$"):
        ReferenceModel(spec) if backend == "reference" else Engine(spec, {}.get, options)


@pytest.mark.parametrize("backend", [*BACKENDS, "reference"])
@pytest.mark.parametrize(
    ("part", "field", "value", "feature"),
    [
        ("feed_forward", "activation", "mish", "FeedForward.activation=mish"),
        ("norm", "kind", "batch", "Norm.kind=batch"),
        ("norm", "placement", "parallel", "Norm.placement=parallel"),
        ("self_attention", "positions", type("Alibi", (), {})(), "Attention.positions=Alibi"),
    ],
)
def test_a_value_that_is_not_implemented_is_refused_by_name(backend, part, field, value, feature):
    spec = layered_spec()
    vars(getattr(spec.decoder.block, part))[field] = value
    assert_refused(spec, backend, feature)


@pytest.mark.parametrize("backend", [*BACKENDS, "reference"])
@pytest.mark.parametrize(("default", "used"), [(False, True), (True, False), (0, 64), (None, 0.5)])
def test_a_new_field_is_refused_by_name_unless_it_is_at_its_default(backend, default, used):
    field = ("novelty", object, default)
    extended = dataclasses.make_dataclass("FeedForward", [field], bases=(FeedForward,), frozen=True)
    spec = layered_spec()
    block = vars(spec.decoder.block)
    block["feed_forward"] = extended(**vars(block["feed_forward"]))
    assert set(features_of(spec)) <= BASELINE
    block["feed_forward"] = dataclasses.replace(block["feed_forward"], novelty=used)
    assert_refused(spec, backend, "FeedForward.novelty")


def test_every_feature_that_all_backends_claim_is_among_the_random_shapes():
    """So a feature cannot be added to the list without a comparison with the reference."""
    drawn = {"ModelSpec.overflows_float16"}  # it only chooses the dtype
    for specs in (model_specs, language_model_specs, neighbour_specs):

        @settings(max_examples=80, phases=[Phase.generate], derandomize=True)
        @given(specs())
        def collect(spec):
            drawn.update(features_of(spec))

        collect()
    assert drawn == BASELINE


def tensors_of(value):
    if isinstance(value, torch.Tensor):
        return [value]
    parts = vars(value).values() if dataclasses.is_dataclass(value) else value.values()
    return [tensor for part in parts for tensor in tensors_of(part)]
