"""Reusing a prefix, and growing or pausing in a full cache, change no output."""

import dataclasses
import math
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sut_runtime.engine.messages import Forced, Sampling, Sequence
from sut_runtime.engine.scheduler import Load
from tests.models import assert_matches_reference, drain, make_engine, random_reference, rotary_spec
from tests.runtime.engines import LOOPED, PLAIN
from tests.tools import FUZZ_SCALE

PROMPT = list(range(10, 45))


def sequence(number, prompt=PROMPT, max_tokens=4, **fields):
    fields = {"min_tokens": 99, "start_id": 9, "shares_cache": True} | fields
    return Sequence(id=number, prompt_ids=prompt, max_tokens=max_tokens, **fields)


def outcome(update):
    return update.input_steps, update.output


def unshared(reference, one):
    engine = make_engine(reference, "native", "int8", threads=1)
    return outcome(engine.run([dataclasses.replace(one, shares_cache=False, stream=False)])[0])


def test_a_next_turn_reuses_the_prompt_and_the_reply():
    engine = make_engine(PLAIN, "native", "int8")
    (first,) = engine.run([sequence(0, max_tokens=20)])
    turn = sequence(1, [*PROMPT, *first.output.ids, 11, 12])
    (second,) = engine.run([turn])
    assert (first.reused_tokens, second.reused_tokens) == (0, 48)  # whole pages of 1 + 35 + 19
    assert outcome(second) == unshared(PLAIN, turn)
    assert engine.run([sequence(2, start_id=8)])[0].reused_tokens == 0
    assert engine.scheduler.load() == Load(0, 0, 0.0)


def test_a_traced_prompt_runs_whole_and_keeps_its_traces_over_a_pause(monkeypatch):
    monkeypatch.setattr("sut_runtime.engine.cache.GROWTH_PAGES", 1)
    engine = make_engine(LOOPED, "native", cache_tokens=160)
    engine.run([sequence(0)])
    fields = {"max_tokens": 60, "threshold": 0.6, "trace": True, "top_logprobs": 1}
    traced = {n: sequence(n, **fields) for n in range(1, 4)}
    engine.add(list(traced.values()))
    updates = []
    while not updates:
        updates = engine.step()
    assert not updates[0].finished  # It was paused, since nothing here is streamed.
    for update in drain(engine, updates):
        assert update.reused_tokens == 0
        assert_matches_reference(LOOPED, traced[update.sequence_id], update)


def test_a_prefix_is_reused_only_within_its_scope():
    engine = make_engine(PLAIN, "native", "int8")
    together = engine.run([sequence(n, cache_scope=scope) for n, scope in enumerate((1, 2, 1))])
    later = [engine.run([sequence(9, cache_scope=scope)])[0] for scope in (0, 3, 2)]
    assert [update.reused_tokens for update in together + later] == [0, 0, 32, 0, 0, 32]


def test_samples_that_arrive_together_work_out_their_prompt_once():
    engine = make_engine(PLAIN, "native", "int8")
    samples = [sequence(n, search=Sampling(1.0, seed=n)) for n in range(5)]
    updates = engine.run(samples)
    assert [update.reused_tokens for update in updates] == [0, 32, 32, 32, 32]
    assert list(map(outcome, updates)) == [unshared(PLAIN, one) for one in samples]


def test_those_waiting_for_a_prompt_go_on_when_it_is_aborted():
    engine = make_engine(PLAIN, "native", "int8", input_budget=8)
    engine.scheduler.add([sequence(0), sequence(1)])
    engine.step()
    engine.abort([0])
    (update,) = drain(engine)
    assert (update.reused_tokens, outcome(update)) == (8, unshared(PLAIN, sequence(1)))


@pytest.mark.parametrize(
    ("budget", "reused"), [({"threshold": 1}, 48), ({"threshold": 0}, 32), ({"max_steps": 2}, 0)]
)
def test_with_exits_only_entries_made_at_full_depth_are_reused(budget, reused):
    engine = make_engine(LOOPED, "native", "int8")
    (first,) = engine.run([sequence(0, max_tokens=20, **budget)])
    turn = sequence(1, [*PROMPT, *first.output.ids, 11], threshold=0.5)
    (second,) = engine.run([turn])
    assert (second.reused_tokens, outcome(second)) == (reused, unshared(LOOPED, turn))


def test_an_open_ended_output_reserves_only_a_little():
    reference = random_reference(rotary_spec(max_positions=4096))
    engine = make_engine(reference, "native", cache_tokens=4096)
    engine.scheduler.add([sequence(n, [n + 10], max_tokens=4000) for n in range(8)])
    engine.step()
    assert len(engine.runner._active) == 8


@pytest.mark.parametrize("reference", [PLAIN, LOOPED], ids=["plain", "looped"])
@pytest.mark.parametrize("separate", [False, True], ids=["shared", "separate"])
def test_a_crowded_cache_with_aborts_loses_and_changes_nothing(monkeypatch, reference, separate):
    monkeypatch.setattr("sut_runtime.engine.cache.GROWTH_PAGES", 1)
    alone, counts = make_engine(reference, "native", "int8", threads=1), {"paused": 0, "reused": 0}

    @settings(max_examples=12 * FUZZ_SCALE)
    @given(st.integers(0, 10**6))
    def check(seed):
        rng, sequences = random.Random(seed), []
        for number in range(16):
            prompt = PROMPT[: rng.randrange(36)] + rng.choices([5, 6], k=rng.choice([0, 1, 9]))
            search = rng.choice([Sampling(), Sampling(1.0, seed=number, presence_penalty=1.0)])
            fields = {"search": search, "max_tokens": rng.randint(1, 45), "stream": number % 3 == 0}
            if number % 5 == 4:
                fields = {"search": Forced([8, 9, 10]), "max_tokens": 3}
            fields |= {
                "threshold": rng.choice([0, 0.6, 1]),
                "max_steps": rng.choice([None, None, 2]),
            }
            sequences.append(sequence(number, prompt, top_logprobs=number % 2, **fields))
        sizes = {"cache_tokens": rng.choice([96, 160, 400]), "input_budget": rng.choice([5, 32])}
        engine = make_engine(reference, "native", "int8", separate=separate, threads=1, **sizes)
        execute = engine.runner.execute

        def counted(plan):
            counts["paused"] += len(plan.paused)
            return execute(plan)

        engine.runner.execute, aborted, updates = counted, set(rng.sample(range(16), 3)), []
        for one in sequences:
            engine.scheduler.add([one], rng.randrange(4))
            updates += [update for _ in range(rng.randrange(6)) for update in engine.step()]
            engine.abort([n for n in aborted if n <= one.id and rng.random() < 0.3])
        finished = {update.sequence_id: update for update in drain(engine, updates)}
        assert finished.keys() | aborted == set(range(16))
        for number, update in finished.items():
            plain = dataclasses.replace(sequences[number], shares_cache=False, stream=False)
            assert outcome(update) == outcome(alone.run([plain])[0])
            counts["reused"] += update.reused_tokens
        assert engine.scheduler.load() == Load(0, 0, 0.0)

    check()
    assert min(counts.values()) > 10


@pytest.mark.parametrize(("stream", "fewest_steps", "most_steps"), [(True, 30, 200), (False, 1, 3)])
def test_a_long_prompt_enters_in_small_chunks_beside_a_stream(stream, fewest_steps, most_steps):
    reference = random_reference(rotary_spec(max_positions=1024))
    engine = make_engine(reference, "native", input_budget=256)
    engine.scheduler.add([sequence(0, [5], max_tokens=1000, min_tokens=1001, stream=stream)])
    engine.step()
    engine.scheduler.add([sequence(1, [6] * 500, max_tokens=1)])
    steps = next(n for n in range(1, 999) if any(u.sequence_id == 1 for u in engine.step()))
    assert fewest_steps <= steps <= most_steps


@pytest.mark.parametrize("common", [0, 20])
def test_a_short_prompt_does_not_wait_for_a_long_one(common):
    engine = make_engine(random_reference(rotary_spec(max_positions=1024)), "native")
    engine.scheduler.add([sequence(0, [6] * 900, max_tokens=1)])
    engine.step()
    engine.scheduler.add([sequence(1, [6] * common + [5] * 10, max_tokens=1)])
    assert [update.sequence_id for _ in range(3) for update in engine.step()] == [1]


def test_an_overflow_fails_a_sequence_once_even_if_it_would_be_paused(monkeypatch):
    monkeypatch.setattr("sut_runtime.engine.cache.GROWTH_PAGES", 1)
    reference = random_reference(rotary_spec())
    reference.embeddings["target"][20] = math.inf
    engine = make_engine(reference, "torch", cache_tokens=48)  # On `native`, NaN ends a sequence.
    engine.add([sequence(n, [20], max_tokens=40) for n in range(3)], 0)
    updates = drain(engine)
    assert sorted(update.sequence_id for update in updates) == [0, 1, 2]
    assert all("not finite" in update.error for update in updates)
    assert engine.scheduler.load() == Load(0, 0, 0.0)
