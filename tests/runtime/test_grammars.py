"""The engine holds an output to its grammar, and nothing about how it runs changes that output."""

import dataclasses
import math
import random
import threading

import pytest

from sut_runtime.engine.messages import Sampling, Sequence
from sut_runtime.engine.priority import Turn
from sut_runtime.engine.scheduler import Load
from sut_runtime.errors import GrammarError
from tests.models import drain, make_engine, reference_run
from tests.runtime.drafting import engine_for, near, outputs, run, sequences
from tests.runtime.engines import LANGUAGE_MODEL, LOOPED, PLAIN, every_kind
from tests.runtime.grammars import RandomMatcher, allowed_after

pytestmark = pytest.mark.usefixtures("drafts_seem_cheap")


def guided(batch, longest=24):
    """Two in three get a grammar, and some of all kinds get biases."""
    return [
        dataclasses.replace(
            one,
            grammar=f"{longest} {one.id}" if one.id % 3 != 1 else None,
            logit_bias=((9, 2.0), (20, -100.0), (52, 0.7)) if one.id % 4 == 0 else (),
        )
        for one in batch
    ]


def scores(model, sequence, ids):
    """The reference's log-probabilities for each token of an output, biased and masked."""
    log_probs, ends = reference_run(model, sequence, ids)[2], set(model.spec.special_tokens.ends)
    for index, row in enumerate(log_probs):
        allowed = allowed_after(model.spec, sequence.grammar, ids[:index])
        if index + 1 < sequence.min_tokens:
            allowed = allowed - ends or ends
        for token, bias in sequence.logit_bias:
            row[token] += bias
        row[sorted({*range(len(row))} - allowed)] = -math.inf
    return log_probs


@pytest.mark.parametrize("model", [PLAIN, LOOPED, LANGUAGE_MODEL], ids=["plain", "looped", "sut"])
@pytest.mark.parametrize("separate", [False, True])
def test_each_token_is_the_best_allowed_and_the_neighbours_are_unchanged(model, separate):
    others = every_kind(model.spec, random.Random(0), 5)
    batch = [
        dataclasses.replace(
            others[n % 3],
            id=10 + n,
            grammar=f"12 {n}",
            search=Sampling(),
            max_tokens=[5, 30][n > 0],
            min_tokens=[0, 9, 20][n % 3],
            trace=n == 3,
        )
        for n in range(6)
    ]
    engine = make_engine(model, "native", separate=separate)
    found = run(engine, others + batch, 11)[0]
    assert outputs(found[:5]) == outputs(run(engine, others, 5)[0])
    for sequence, update in zip(batch, found[5:], strict=True):
        ids = update.output.ids
        _, steps, log_probs = reference_run(model, sequence, ids)
        assert ids == scores(model, sequence, ids).argmax(dim=1).tolist()
        assert update.output.steps == steps
        assert update.output.logprobs == pytest.approx(log_probs[range(len(ids)), ids], abs=2e-4)
        assert ids[-1] in model.spec.special_tokens.ends or len(ids) == sequence.max_tokens
        assert len(ids) >= min(sequence.min_tokens, 13)


@pytest.mark.parametrize("separate", [False, True])
def test_forced_tokens_share_a_tick_and_are_no_drafts(monkeypatch, separate):
    monkeypatch.setattr("sut_runtime.engine.grammars.guided._MASKING_S", math.inf)
    engine, ticks = make_engine(PLAIN, "native", separate=separate), []
    sequence = Sequence(id=0, max_tokens=28, min_tokens=29, grammar="99 0")
    engine.run([sequence])  # so that the grammar has been compiled
    tick = engine.backend.tick
    engine.backend.tick = lambda *arguments: ticks.append(1) or tick(*arguments)
    (update,), proposed, _ = run(engine, [sequence])
    assert (len(update.output.ids), len(ticks), proposed) == (28, 16, 0)  # 3 in each 7 are forced


@pytest.mark.parametrize("threshold", [1.0, 0.3])
def test_drafts_load_and_spare_rows_change_nothing(threshold):
    batch = guided(sequences(PLAIN, 9, threshold, top_logprobs=2, max_tokens=30))
    plain = [dataclasses.replace(one, drafts=threshold < 1) for one in batch]
    expected = outputs(run(engine_for(PLAIN, free_rows=1, max_batch=1), plain)[0])
    for together, options in ((1, {}), (3, {"runs_ahead": True}), (9, {"max_batch": 3})):
        found, proposed, kept = run(engine_for(PLAIN, **options), batch, together)
        assert outputs(found) == expected
        assert 0 < kept < proposed


@pytest.mark.parametrize("threshold", [1.0, 0.3])
def test_sequences_take_turns_when_their_masks_are_slow(monkeypatch, threshold):
    batch = guided(sequences(PLAIN, 6, threshold, max_tokens=12, min_tokens=12, stream=True))
    expected, engine = outputs(run(engine_for(PLAIN), batch)[0]), engine_for(PLAIN)
    engine.run(batch)  # so that the grammars have been compiled
    monkeypatch.setattr("sut_runtime.engine.grammars.guided._MASKING_S", -1)
    engine.add(batch)
    early = [update for _ in range(12) for update in engine.step()]
    assert {update.sequence_id for update in early} == {*range(6)}
    assert outputs(sorted(drain(engine, early), key=lambda u: u.sequence_id)) == expected


def test_a_lookup_is_cut_where_the_grammar_forbids_it():
    pairs = [
        token for first in range(8, 20) for second in range(8, 20) for token in (first, second)
    ]
    prompts = (random.Random(n).sample(pairs, 60) for n in range(6))
    biases = tuple((token, 9.0) for token in range(8, 20))
    batch = [
        Sequence(id=n, prompt_ids=p, max_tokens=30, min_tokens=30, grammar=f"99 {n}")
        for n, p in enumerate(prompts)
    ]
    batch = [dataclasses.replace(one, logit_bias=biases) for one in batch]
    drafted = [dataclasses.replace(one, drafts=True) for one in batch]
    found, proposed, _ = run(engine_for(PLAIN, draft=None), drafted)
    assert outputs(found) == outputs(run(engine_for(PLAIN, draft=None), batch)[0])
    assert proposed > 0


def test_under_1_both_models_keep_to_the_grammar_and_the_biases():
    batch = [s for s in guided(sequences(PLAIN, 9, 0.3, search=Sampling())) if s.grammar]
    draft, overruled = near(PLAIN), 0
    for sequence, update in zip(batch, run(engine_for(PLAIN), batch, 2)[0], strict=True):
        ids = update.output.ids
        both = (scores(model, sequence, ids) for model in (PLAIN, draft))
        for token, own, small in zip(ids, *both, strict=True):
            is_kept = own[small.argmax()] >= own.max() + math.log(0.3)
            assert token == (small if is_kept else own).argmax()
            overruled += token != own.argmax()
    assert overruled > 0


@pytest.mark.parametrize("backend", ["torch", "triton"])
def test_the_other_backends_mask_each_of_a_sequences_rows(backend):
    lenient = dataclasses.replace(sequences(PLAIN, 3, 0.3, longest=3)[2], grammar="4 1")
    batch = [*guided(sequences(PLAIN, 2, longest=3), longest=4), lenient]
    batch = batch if backend == "torch" else [dataclasses.replace(batch[0], drafts=False)]
    expected, found = (run(engine_for(PLAIN, b), batch, 3)[0] for b in ("native", backend))
    assert [update.output.ids for update in found] == [update.output.ids for update in expected]


@pytest.mark.parametrize("threshold", [1.0, 0.3])
@pytest.mark.parametrize("runs_ahead", [False, True])
def test_reused_prefixes_growth_and_pauses_change_nothing(monkeypatch, threshold, runs_ahead):
    monkeypatch.setattr("sut_runtime.engine.cache.GROWTH_PAGES", 1)
    batch = [
        dataclasses.replace(one, prompt_ids=[9 + one.id // 4, *range(10, 50), 8 + one.id])
        for one in guided(sequences(PLAIN, 6, threshold, max_tokens=45, min_tokens=45), 99)
    ]
    expected = outputs(run(engine_for(PLAIN), batch)[0])
    engine = engine_for(PLAIN, cache_tokens=144, runs_ahead=runs_ahead)
    pauses, execute = [], engine.runner.execute
    engine.runner.execute = lambda plan: pauses.extend(plan.paused) or execute(plan)
    found = run(engine, [dataclasses.replace(one, shares_cache=True) for one in batch], 6)[0]
    assert outputs(found) == expected
    assert any(update.reused_tokens for update in found)
    assert any(batch[paused].grammar for paused in pauses)


def test_aborts_and_low_priority_turns_leave_the_others_alone():
    rng = random.Random(1)
    batch = [
        dataclasses.replace(s, threshold=rng.choice([0.3, 1]), low_priority=s.id % 5 == 0)
        for s in guided(sequences(PLAIN, 24, stream=True))
    ]
    expected = outputs(run(engine_for(PLAIN), batch)[0])
    engine, updates, waiting = engine_for(PLAIN, runs_ahead=True), [], batch.copy()
    while waiting or engine.scheduler.busy:
        if waiting and rng.random() < 0.3:
            engine.add([waiting.pop()])
        if waiting and rng.random() < 0.08:
            engine.abort([len(waiting)])
        updates += engine.step(rng.choice(list(Turn)))
    finished = drain(engine, updates)
    assert 12 < len(finished) < 24
    assert all(update.output == expected[update.sequence_id] for update in finished)
    assert engine.scheduler.load() == Load(0, 0, 0.0)


def test_a_grammar_compiles_once_for_each_scope_while_others_run():
    compiled, may_finish = [], threading.Event()

    def slowly(grammar):
        compiled.append(may_finish.wait(60))
        return RandomMatcher(PLAIN.spec, grammar)

    engine = make_engine(PLAIN, "native", compile_grammar=slowly)
    engine.add([Sequence(id=n, max_tokens=9, grammar="5 0", cache_scope=n % 2) for n in range(4)])
    engine.add([Sequence(id=4, max_tokens=9, min_tokens=9)])
    assert [update.sequence_id for _ in range(12) for update in engine.step()] == [4]
    may_finish.set()
    assert (len(drain(engine)), compiled) == (4, [True, True])


@pytest.mark.parametrize("threshold", [1.0, 0.3])
def test_a_grammar_that_fails_ends_only_its_own_sequence(threshold):
    def compile_grammar(grammar):
        if grammar == "24 0":
            raise GrammarError("too complex")
        return RandomMatcher(PLAIN.spec, grammar, fails_at={"24 2": 2, "24 3": 5}.get(grammar))

    engine = engine_for(PLAIN, compile_grammar=compile_grammar)
    updates = engine.run(guided(sequences(PLAIN, 6, threshold)))
    assert [u.sequence_id for u in updates if u.error] == [0, 2, 3]
    assert {(u.error, u.blames_grammar) for u in updates} == {("too complex", True), (None, False)}
    assert engine.scheduler.load() == Load(0, 0, 0.0)
