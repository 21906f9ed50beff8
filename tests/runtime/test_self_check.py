import dataclasses
from types import SimpleNamespace

import pytest
import torch

from sut_kernels.ladder import ladder
from sut_kernels.state import EMITTING, ENTERING
from sut_kernels.triton_backend.graphs import GraphedBackend
from sut_runtime.engine.options import EngineOptions
from sut_runtime.engine.self_check import check_against_reference, check_kernels, check_replays
from sut_runtime.engine.self_check.thirds import Thirds
from sut_runtime.errors import KernelError
from tests import fake_gpu
from tests.models import layered_spec, make_engine, random_reference, rotary_spec
from tests.runtime.engines import LANGUAGE_MODEL, LAYERED, PLAIN, TRANSLATOR

MODELS = {"translator": TRANSLATOR, "lm": LANGUAGE_MODEL, "layered": LAYERED, "rotary": PLAIN}


def sound(reference, **options):
    return make_engine(reference, "native", separate=True, threads=1, **options)


def spoil_before(engine, call, spoil):
    original = getattr(engine.backend, call)
    setattr(engine.backend, call, lambda *arguments: (spoil(*arguments), original(*arguments)))


def garble(engine, wanted):
    """Reverse the final state of each emitting row that `wanted` picks from the rows' fields."""
    rows = engine.buffers.state.stacks["decoder"].rows

    def spoil(bound):
        chosen = (rows.status == EMITTING) & wanted(rows, bound)
        rows.mixture[chosen] = rows.mixture[chosen].flip(1)

    spoil_before(engine, "emit", spoil)


@pytest.mark.parametrize("reference", [TRANSLATOR, PLAIN], ids=["routed", "dense"])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_fault_that_spoils_a_quarter_of_the_tokens_is_found(reference, dtype):
    engine = sound(reference)
    engine.placement = dataclasses.replace(engine.placement, dtype=dtype)  # for its tolerance
    garble(engine, lambda rows, _: (rows.seq_slot + rows.position) % 4 == 0)
    with pytest.raises(KernelError, match=r"\d+ of \d+ tokens differ"):
        check_against_reference(engine, reference)
    assert engine.runner.backend is engine.backend


def test_in_a_dense_model_one_wrong_token_is_found():
    engine = sound(LAYERED)
    garble(engine, lambda rows, _: rows.position == 70)
    with pytest.raises(KernelError, match="in a long sequence, 1 of 95 tokens differ"):
        check_against_reference(engine, LAYERED)


def test_in_a_dense_model_a_small_error_in_every_logit_is_found():
    engine = sound(PLAIN)
    mixture = engine.buffers.state.stacks["decoder"].rows.mixture
    spoil_before(engine, "emit", lambda _: mixture[:, :24].mul_(1.03))
    with pytest.raises(KernelError, match="tokens differ"):
        check_against_reference(engine, PLAIN)


@pytest.mark.parametrize("sizes", [{"cache_tokens": 8}, {"max_batch": 1, "input_budget": 1}])
@pytest.mark.parametrize("name", MODELS)
def test_the_smallest_engines_can_be_checked(name, sizes):
    sizes = {"max_batch": 4, "input_budget": 4} | sizes
    engine = sound(MODELS[name], compile_grammar=Thirds, **sizes)
    check_against_reference(engine, MODELS[name], masks=True)
    assert not engine.scheduler.busy


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("top_p", 1),
        ("top_k", 20),
        ("temperature", 1),
        ("uniforms", 0.5),
        ("repetition_penalty", 1),
    ],
)
def test_a_fault_only_in_sampling_is_found(option, value):
    engine = sound(LANGUAGE_MODEL)
    searches = engine.buffers.state.searches
    values = getattr(searches, option)

    def spoil(_):
        values[(searches.temperature > 0) | (option == "repetition_penalty")] = value

    spoil_before(engine, "emit", spoil)
    with pytest.raises(KernelError, match="when sampling, a token was not chosen"):
        check_against_reference(engine, LANGUAGE_MODEL)


@pytest.mark.parametrize(
    ("field", "value", "where"),
    [("bias_count", 0, "biases"), ("masked", 0, "masks"), ("masks", 0x10000, "masks")],
)
def test_a_fault_only_in_biases_or_masks_is_found(field, value, where):
    engine = sound(PLAIN, compile_grammar=Thirds)
    spoil_before(
        engine, "emit", lambda _: getattr(engine.buffers.state.searches, field).fill_(value)
    )
    with pytest.raises(KernelError, match=f"with {where}, a token was not chosen"):
        check_against_reference(engine, PLAIN, masks=True)


def test_a_fault_only_in_a_beam_is_found():
    engine = sound(LAYERED)
    engine.buffers.decoder.inherit = lambda *_: None  # A hypothesis reads the wrong earlier keys.
    engine.buffers.state.stacks["decoder"].cache.entries.zero_()
    with pytest.raises(KernelError, match="in a beam"):
        check_against_reference(engine, LAYERED)


def test_a_fault_only_in_the_rows_of_proposals_is_found():
    engine = sound(PLAIN, draft=random_reference(rotary_spec(layers=1)))
    leniency = engine.buffers.state.searches.leniency
    garble(
        engine, lambda r, _: (leniency[r.seq_slot] > 0) & (r.seq_slot != torch.arange(len(r.loop)))
    )
    with pytest.raises(KernelError, match="with a draft"):
        check_against_reference(engine, PLAIN)


def test_a_fault_only_in_the_last_rows_of_a_chunk_of_prompts_is_found():
    engine = sound(PLAIN, input_budget=300)
    garble(engine, lambda rows, _: torch.arange(len(rows.loop)) > 250)
    with pytest.raises(KernelError, match="in a long sequence among others"):
        check_against_reference(engine, PLAIN)


def test_a_fault_only_in_a_prompt_that_starts_after_cached_keys_is_found():
    engine = sound(PLAIN, input_budget=300)
    rows = engine.buffers.state.stacks["decoder"].rows

    def spoil(*_):
        entering = rows.status == ENTERING
        if entering.sum() > 8 and rows.position[entering].min() > 8:
            rows.token[entering] = 5

    spoil_before(engine, "tick", spoil)
    with pytest.raises(KernelError, match="after a cached prefix"):
        check_against_reference(engine, PLAIN)


def test_a_fault_only_past_the_first_block_of_a_sources_keys_is_found():
    engine = sound(TRANSLATOR)
    entries = engine.buffers.state.source_entries
    spoil_before(engine, "emit", lambda _: entries[:, 32:].copy_(entries[:, :1]))
    with pytest.raises(KernelError, match="in a long sequence"):
        check_against_reference(engine, TRANSLATOR)


@pytest.mark.parametrize("reference", [LAYERED, PLAIN], ids=["layered", "rotary"])
def test_every_graph_of_the_default_ladders_is_given_rows(reference):
    engine, seen = sound(reference, max_batch=None, input_budget=None, cache_tokens=8192), set()
    stacks = engine.buffers.state.stacks

    def note(stack, bound):
        if (stacks[stack].rows.status == ENTERING).any():
            seen.add((stack, bound))

    spoil_before(engine, "tick", note)
    check_replays(engine)
    assert seen == {(name, n) for name, s in stacks.items() for n in ladder(len(s.rows.status))}


def test_a_fault_only_at_one_rung_is_found():
    engine = sound(LAYERED, input_budget=1024)
    garble(engine, lambda _, bound: bound == 256)
    with pytest.raises(KernelError, match="at 256 rows"):
        check_against_reference(engine, LAYERED)


def test_a_graph_that_differs_from_its_launches_is_found():
    engine = sound(PLAIN)
    state, inner = engine.buffers.state, engine.backend
    mixture = state.stacks["decoder"].rows.mixture

    def record(launch):
        if launch.args != ("decoder", 16):
            return launch
        return lambda: (launch(), mixture[9].add_(1e-3))

    engine.backend = GraphedBackend(inner, state, lambda launch: launch)
    check_replays(engine)
    engine.backend = GraphedBackend(inner, state, record)
    with pytest.raises(KernelError, match="two runs gave different outputs"):
        check_replays(engine)


def test_the_two_runs_that_are_compared_have_the_same_rows_in_each_tick():
    """The Triton backend's rounding depends on a row's neighbours, and the bits must be equal."""
    reference = random_reference(rotary_spec(max_positions=2048, layers=1))
    engine = sound(reference, input_budget=1024, cache_tokens=8192)
    backend, rows, runs = engine.backend, engine.buffers.state.stacks["decoder"].rows, ([], [])

    def noting(ticks, **fields):
        def tick(stack, bound):
            live = rows.status[:bound] == ENTERING
            ticks.append(rows.position[:bound].where(live, -1).tolist())
            backend.tick(stack, bound)

        return SimpleNamespace(tick=tick, emit=backend.emit, **fields)

    engine.backend = noting(runs[0], inner=noting(runs[1]))
    check_replays(engine)
    assert runs[0] == runs[1] != []


def test_an_overflow_in_a_later_layer_is_found():
    reference = random_reference(layered_spec())
    reference.decoder.layers[2].feed_forward.down.weight.fill_(1e6)
    with pytest.raises(KernelError, match="not finite"):
        check_replays(make_engine(reference, "torch", "float16"))


def test_the_kernels_are_checked_with_only_the_first_layers_and_a_draft(monkeypatch):
    reference, read, built = random_reference(rotary_spec(layers=6)), [], []
    choose = fake_gpu.choosing(lambda mode, spec, _: built.append(spec.decoder.layers))
    monkeypatch.setattr("sut_runtime.engine.engine.choose_placement", choose)
    weights, options = reference.state_dict(), EngineOptions(**fake_gpu.SMALL)
    placement = choose("auto", "auto", "auto")
    check_kernels(reference.spec, lambda n: read.append(n) or weights[n], options, placement)
    assert {name.split(".")[2] for name in read if ".layers." in name} == {"0", "1"}
    assert len(read) == len(set(read))
    assert built == [2, 1]
