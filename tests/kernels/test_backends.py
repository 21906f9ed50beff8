"""One suite for every backend: each must agree with the reference model."""

import dataclasses
import random

import pytest
import torch
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from sut_kernels.spec import UnknownFeatureError
from sut_kernels.state import ENTERING, FREE, LIVE, STOPPED
from sut_runtime.engine.engine import Engine
from sut_runtime.engine.messages import Beam, Forced, Sequence
from sut_runtime.engine.options import EngineOptions
from sut_runtime.model.reference import ReferenceModel
from tests.models import (
    assert_matches_reference,
    layered_spec,
    make_engine,
    ordinary_ids,
    random_reference,
    random_sequence,
    small_spec,
)
from tests.specs import model_specs

BACKENDS = ["torch", "native", "triton"]
# Triton's interpreter is some thousand times slower than the others.
EXAMPLES = {"torch": 50, "native": 150, "triton": 10}
LONGEST = {"torch": 12, "native": 24, "triton": 3}


def mixed_sequences(spec, rng, longest):
    forced = ordinary_ids(spec, spec.decoder, rng, rng.randint(1, longest))
    kinds = [{}, {}, {"search": Forced(forced), "max_tokens": len(forced)}]
    kinds.append({"search": Beam(2)} if spec.encoder else {"top_logprobs": 2})
    return [random_sequence(spec, rng, i, longest=longest, **kind) for i, kind in enumerate(kinds)]


@pytest.mark.parametrize("backend", BACKENDS)
def test_random_shapes_match_the_reference(backend):
    @settings(max_examples=EXAMPLES[backend], phases=[Phase.generate])
    @given(model_specs(), st.integers(0, 1000))
    def check(spec, seed):
        reference = random_reference(spec, seed)
        sequences = mixed_sequences(spec, random.Random(seed), LONGEST[backend])
        updates = make_engine(reference, backend).run(sequences)
        for sequence, update in zip(sequences, updates, strict=True):
            assert_matches_reference(reference, sequence, update)

    check()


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
    nothing = engine.buffers.indices([])
    engine.backend.project_source(nothing, nothing)
    assert engine.backend.log_probs(nothing).shape == (0, 53)
    assert engine.backend.likeliest(nothing, 3)[1].shape == (0, 3)
    torch.testing.assert_close(tensors_of(state), before, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("backend", BACKENDS)
def test_rows_past_the_bound_are_left_alone(backend):
    engine = make_engine(random_reference(small_spec(translator=False)), backend)
    buffers = engine.buffers
    buffers.decoder.kv_slots.host[:2, 0] = [0, 1]
    buffers.decoder.enter([0, 1], Sequence(id=0, max_tokens=1), [0, 1], [5, 6], 0)
    buffers.tables_changed = True
    buffers.push()
    engine.backend.tick("decoder", 1)
    buffers.pull()
    assert buffers.decoder.status[:2].tolist() == [LIVE, ENTERING]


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
    engine.scheduler.add([sequence])
    assert engine.step() == engine.step() == []  # the source, and the first token
    (update,) = engine.step()
    assert (update.input_steps, update.output.steps) == ([2, 2, 2], [3, 3])
    assert_matches_reference(reference, sequence, update)
    written = engine.buffers.state.stacks["decoder"].cache.entries[:, :, 0].isfinite()
    assert written.sum(dim=1).tolist() == [3 + 2] * 3


@pytest.mark.parametrize("backend", [*BACKENDS, "reference"])
@pytest.mark.parametrize(
    ("part", "field", "value", "complaint"),
    [
        ("feed_forward", "activation", "mish", "activation 'mish'"),
        ("norm", "kind", "batch", "norm 'batch'"),
        ("norm", "placement", "sandwich", "norm placement 'sandwich'"),
        ("self_attention", "positions", type("Rotary", (), {})(), "attention positions 'Rotary'"),
    ],
)
def test_a_feature_that_is_not_implemented_is_refused_by_name(
    backend, part, field, value, complaint
):
    spec = layered_spec()
    vars(getattr(spec.decoder.block, part))[field] = value
    options = EngineOptions(backend=backend, cache_tokens=8)
    with pytest.raises(UnknownFeatureError, match=f"{backend}.* does not know the {complaint}"):
        ReferenceModel(spec) if backend == "reference" else Engine(spec, {}.get, options)


def tensors_of(value):
    if isinstance(value, torch.Tensor):
        return [value]
    parts = vars(value).values() if dataclasses.is_dataclass(value) else value.values()
    return [tensor for part in parts for tensor in tensors_of(part)]
