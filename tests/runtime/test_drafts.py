"""Drafts change only the time at threshold 1, and under 1 follow one rule whatever the load."""

import dataclasses
import math
import random

import pytest
import torch

from sut_kernels.placement import Placement
from sut_runtime.engine.messages import Beam, Forced, Sampling, Sequence
from sut_runtime.engine.options import EngineOptions
from sut_runtime.engine.policy import policy_for
from sut_runtime.engine.priority import Turn
from sut_runtime.engine.scheduler import Load
from tests.models import (
    assert_matches_reference,
    drain,
    make_engine,
    reference_run,
)
from tests.runtime.drafting import engine_for, near, outputs, run, sequences
from tests.runtime.engines import LAYERED, PLAIN

pytestmark = pytest.mark.usefixtures("drafts_seem_cheap")
MODELS = pytest.mark.parametrize("large", [PLAIN, LAYERED], ids=["decoder", "encoder-decoder"])


@MODELS
@pytest.mark.parametrize("dtype", ["int8", "float32"])
@pytest.mark.parametrize("runs_ahead", [False, True])
def test_at_threshold_1_the_output_is_the_same_to_the_bit(large, dtype, runs_ahead):
    batch = sequences(large, 12, top_logprobs=2, trace=True)
    plain, proposed, _ = run(
        engine_for(large, dtype=dtype), [dataclasses.replace(s, drafts=False) for s in batch]
    )
    assert proposed == 0
    for together in (1, 3, 12):
        engine = engine_for(large, dtype=dtype, runs_ahead=runs_ahead)
        drafted, proposed, kept = run(engine, batch, together)
        assert outputs(drafted) == outputs(plain)
        assert 0 < kept < proposed


@MODELS
@pytest.mark.parametrize("backend", ["torch", "triton"])
def test_the_other_backends_verify_and_judge_as_native_does(large, backend):
    batch = sequences(large, 3, longest=8) if backend == "torch" else sequences(large, 1, longest=4)
    lenient = sequences(large, 3, 0.3, longest=4)[0 if backend == "torch" else 2 :]
    batch += [dataclasses.replace(one, id=one.id + 3) for one in lenient]
    expected, _, _ = run(engine_for(large), batch, 6)
    found, _, kept = run(engine_for(large, backend, runs_ahead=True), batch, 6)
    assert [update.output.ids for update in found] == [update.output.ids for update in expected]
    assert kept > 0
    assert_matches_reference(large, batch[0], found[0])


@MODELS
@pytest.mark.parametrize("threshold", [0.05, 0.4, 0.9])
def test_under_1_a_proposal_is_kept_just_if_it_is_likely_enough(large, threshold):
    def allowed(model, sequence, ids):
        log_probs, special = reference_run(model, sequence, ids)[2], model.spec.special_tokens
        log_probs[:, [] if special.pad is None else [special.pad]] = -math.inf
        log_probs[: sequence.min_tokens - 1, list(special.ends)] = -math.inf
        return log_probs

    batch, draft, overruled = sequences(large, 8, threshold, search=Sampling()), near(large), 0
    for sequence, update in zip(batch, run(engine_for(large), batch)[0], strict=True):
        ids = update.output.ids
        for token, own, small in zip(
            ids, *(allowed(m, sequence, ids) for m in (large, draft)), strict=True
        ):
            is_kept = own[small.argmax()] >= own.max() + math.log(threshold)
            assert token == (small if is_kept else own).argmax()
            overruled += token != own.argmax()
    assert overruled > 0


@MODELS
def test_under_1_the_text_depends_neither_on_the_load_nor_on_the_drafts_length(large):
    batch = sequences(large, 9, 0.3, stream=True)
    others = sequences(large, 15)[9:]
    others[0] = dataclasses.replace(others[0], drafts=False)
    others[1] = dataclasses.replace(others[1], search=Forced([8] * 8), max_tokens=8)
    if large.spec.encoder:
        others[2] = dataclasses.replace(others[2], search=Beam(3), threshold=0.3)
    alone, _, _ = run(engine_for(large), batch + others)
    for options in ({"free_rows": 1}, {"free_rows": 32, "runs_ahead": True}, {"max_batch": 3}):
        assert outputs(run(engine_for(large, **options), batch + others, 15)[0]) == outputs(alone)


@pytest.mark.parametrize("threshold", [1.0, 0.3])
@pytest.mark.parametrize("runs_ahead", [False, True])
def test_reused_prefixes_growth_and_pauses_change_nothing(monkeypatch, threshold, runs_ahead):
    monkeypatch.setattr("sut_runtime.engine.cache.GROWTH_PAGES", 1)
    batch = [
        dataclasses.replace(
            one,
            prompt_ids=[9 + one.id // 4, *range(10, 50), *one.prompt_ids[:3]],
            drafts=one.id % 4 > 0,
        )
        for one in sequences(PLAIN, 12, threshold, max_tokens=45, min_tokens=45)
    ]
    expected, _, _ = run(engine_for(PLAIN), batch)
    sharing = [dataclasses.replace(one, shares_cache=True) for one in batch]
    for together in (1, 4):
        engine = engine_for(PLAIN, cache_tokens=144, runs_ahead=runs_ahead)
        pauses, execute = [], engine.runner.execute
        engine.runner.execute = lambda plan, p=pauses, e=execute: p.extend(plan.paused) or e(plan)
        found, _, kept = run(engine, sharing, together)
        assert outputs(found) == outputs(expected)
        assert kept > 0
        assert any(update.reused_tokens for update in found)
        assert bool(pauses) == (together > 1)


def test_aborts_and_low_priority_turns_leave_the_others_alone():
    rng, batch = random.Random(1), sequences(PLAIN, 24, stream=True)
    batch = [
        dataclasses.replace(s, threshold=rng.choice([0.3, 1]), low_priority=s.id % 4 == 0)
        for s in batch
    ]
    expected, _, _ = run(engine_for(PLAIN), batch)
    engine, updates, waiting = engine_for(PLAIN, runs_ahead=True), [], batch.copy()
    while waiting or engine.scheduler.busy:
        if waiting and rng.random() < 0.3:
            engine.add([waiting.pop()])
        if rng.random() < 0.05:
            engine.abort([len(waiting)])
        updates += engine.step(rng.choice(list(Turn)))
    finished = drain(engine, updates)
    assert 12 < len(finished) < 24
    assert all(update.output == expected[update.sequence_id].output for update in finished)
    assert engine.scheduler.load() == Load(0, 0, 0.0)


def test_with_no_second_model_the_prompt_is_the_draft():
    first = Sequence(id=0, prompt_ids=[9, 10, 11], max_tokens=80, min_tokens=80)
    (plain,), _, _ = run(engine_for(PLAIN, draft=None), [first])
    engine = engine_for(PLAIN, draft=None)
    (drafted,), _, kept = run(engine, [dataclasses.replace(first, drafts=True, threshold=0.2)])
    assert drafted.output == plain.output
    assert kept > 20  # a random model soon repeats itself


def test_a_translation_is_drafted_from_its_hint_and_stays_the_same():
    engine = make_engine(LAYERED, "native")
    plain = Sequence(id=0, source_ids=[5, 6, 2], max_tokens=24, min_tokens=24, drafts=True)
    (expected,), proposed, _ = run(engine, [plain])
    assert proposed == 0
    hint = expected.output.ids.copy()
    hint[12] += 1
    found, proposed, kept = run(engine, [dataclasses.replace(plain, hint_ids=hint)])
    assert outputs(found) == outputs([expected])
    assert 0 < kept < proposed


def test_a_full_batch_is_not_drafted_at_threshold_1():
    batch = sequences(LAYERED, 3, longest=4, max_tokens=20, min_tokens=20, prompt_ids=[])
    assert run(engine_for(LAYERED, free_rows=4), batch, 3)[1] == 0
    assert run(engine_for(LAYERED, free_rows=4), batch, 1)[1] > 0


def test_only_the_quickest_products_leave_room_for_longer_drafts():
    def free_rows(*kind):
        placement = Placement("native", torch.device("cpu"), *kind)
        return policy_for(PLAIN.spec, EngineOptions(), placement).free_rows

    usual = free_rows("int8", "avx2")
    assert free_rows("int8", "avx512_vnni") > free_rows("float32", "avx512_vnni") == usual


def test_a_draft_that_is_unsure_stops_proposing_where_that_needs_no_read_back():
    sequence = Sequence(id=0, max_tokens=64, min_tokens=64, drafts=True, threshold=0.5)
    proposed = [run(engine_for(PLAIN, runs_ahead=ahead), [sequence])[1] for ahead in (False, True)]
    assert proposed[0] < proposed[1]


def test_a_round_of_proposals_takes_one_read_back_from_each_model(monkeypatch):
    engine, reads = engine_for(PLAIN, runs_ahead=True, draft=PLAIN), []
    read_back = type(engine.buffers).read_back
    monkeypatch.setattr(
        type(engine.buffers), "read_back", lambda *a: reads.append(1) or read_back(*a)
    )
    sequence = Sequence(id=0, max_tokens=64, min_tokens=64, drafts=True, threshold=0.5)
    assert run(engine, [sequence])[1:] == (64, 64)
    assert len(reads) <= 2 * (64 // 8 + 1)
