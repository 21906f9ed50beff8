"""What an engine with a GPU's policy and default sizes asks of its backend, counted on a CPU."""

import random
from typing import NamedTuple

import pytest

from sut_kernels.state import ENTERING, LIVE
from sut_runtime.engine.messages import Forced, Sequence
from sut_runtime.engine.scheduler import Load
from tests.models import (
    assert_matches_reference,
    drain,
    make_engine,
    ordinary_ids,
    random_reference,
    rotary_spec,
    small_spec,
)
from tests.runtime.engines import LANGUAGE_MODEL, LAYERED, LOOPED, PLAIN

DEFAULT_SIZES = {"max_batch": None, "input_budget": None, "cache_tokens": None}
DEEP = random_reference(small_spec(translator=False, steps=14))  # more loops than usual ticks


class Tick(NamedTuple):
    bound: int
    live: int


def watched(reference, **sizes):
    """An engine, and the ticks that each of its stacks has been given."""
    engine = make_engine(reference, "native", separate=True, threads=1, **sizes)
    ticks, tick = {"encoder": [], "decoder": []}, engine.backend.tick

    def counting(stack, bound):
        status = engine.buffers.state.stacks[stack].rows.status
        live = (status == ENTERING) | (status == LIVE)
        assert not live[bound:].any()  # A graph may run more rows than it is asked to.
        ticks[stack].append(Tick(bound, int(live.sum())))
        tick(stack, bound)

    engine.backend.tick = counting
    return engine, ticks


def ids(reference, count, seed=0):
    return ordinary_ids(reference.spec, reference.spec.decoder, random.Random(seed), count)


def sentences(count, **limits):
    end = LAYERED.spec.special_tokens.end
    return [Sequence(id=n, source_ids=[*ids(LAYERED, 24, n), end], **limits) for n in range(count)]


def test_128_sentences_of_25_tokens_take_one_tick_of_the_encoder_and_25_of_the_decoder():
    engine, ticks = watched(LAYERED, **DEFAULT_SIZES)
    updates = engine.run(sentences(128, max_tokens=25, min_tokens=26))
    assert {len(update.output.ids) for update in updates} == {25}
    assert ticks == {"encoder": [Tick(3200, 3200)], "decoder": [Tick(128, 128)] * 25}


def test_sentences_that_end_by_themselves_are_reported_after_28_ticks():
    eager = random_reference(LAYERED.spec)
    eager.logit_bias[0, eager.spec.special_tokens.end] = 100
    engine, ticks = watched(eager, **DEFAULT_SIZES)
    updates = engine.run(sentences(128, max_tokens=90, min_tokens=25))
    assert {len(update.output.ids) for update in updates} == {25}
    # The last iteration was launched before the host could know, and nobody waits for it.
    assert len(ticks["decoder"]) - engine.policy.max_ticks == 28


@pytest.mark.parametrize(
    "reference", [PLAIN, LOOPED, LANGUAGE_MODEL, DEEP], ids=["plain", "exits", "sut", "deep"]
)
@pytest.mark.parametrize("scored", [False, True])
def test_no_tick_of_a_prompt_is_empty(reference, scored):
    engine, ticks = watched(reference, input_budget=16)
    tokens, loops = ids(reference, 70), reference.spec.decoder.loops
    sequence = Sequence(id=0, prompt_ids=tokens[:-1], max_tokens=1)
    if scored:
        sequence = Sequence(id=0, search=Forced(tokens), max_tokens=70)
    (update,) = engine.run([sequence])
    assert [tick.live for tick in ticks["decoder"]] == [16] * 4 * loops + [6] * loops
    assert_matches_reference(reference, sequence, update)


def test_many_prompts_fill_every_tick():
    engine, ticks = watched(PLAIN, input_budget=20)
    engine.run([Sequence(id=n, prompt_ids=ids(PLAIN, 10, n), max_tokens=1) for n in range(10)])
    assert [tick.live for tick in ticks["decoder"]] == [22] * 5


def test_a_prompt_of_8000_tokens_takes_two_ticks():
    engine, ticks = watched(random_reference(rotary_spec(max_positions=8192)), **DEFAULT_SIZES)
    engine.backend.tick = lambda stack, bound: ticks[stack].append(bound)  # No answer is needed.
    engine.add([Sequence(id=0, prompt_ids=[5] * 8000, max_tokens=1)])
    for _ in range(3):
        engine.step()
    assert ticks["decoder"] == [17 + 4096, 17 + 3904]


def test_a_short_prompt_makes_a_small_launch_and_only_for_its_own_tick():
    engine, ticks = watched(PLAIN, **DEFAULT_SIZES)
    engine.run([Sequence(id=0, prompt_ids=ids(PLAIN, 10), max_tokens=3, min_tokens=4)])
    assert ticks["decoder"] == [Tick(1 + engine.policy.free_rows + 10, 11), Tick(1, 1), Tick(1, 1)]


@pytest.mark.parametrize("steps", range(1, 5))
def test_a_chunk_in_flight_is_not_credited_to_its_slots_next_user(steps):
    engine, _ = watched(LANGUAGE_MODEL, input_budget=8)
    engine.add([Sequence(id=0, prompt_ids=ids(LANGUAGE_MODEL, 30), max_tokens=30, min_tokens=31)])
    for _ in range(steps):
        engine.step()
    engine.abort([0])
    later = Sequence(id=1, prompt_ids=ids(LANGUAGE_MODEL, 20, 1), threshold=0.5, max_tokens=3)
    engine.add([later])
    (update,) = drain(engine)
    assert_matches_reference(LANGUAGE_MODEL, later, update)
    assert engine.scheduler.load() == Load(0, 0, 0.0)
