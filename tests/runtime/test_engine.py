import dataclasses
import itertools
import math
import random
from collections import Counter

import pytest
import torch

from sut_kernels.state import FREE
from sut_runtime.engine import buffers
from sut_runtime.engine.messages import Beam, Forced, Output, Sampling, Sequence
from sut_runtime.engine.scheduler import Load
from sut_runtime.engine.self_check import check_against_reference
from sut_runtime.errors import EngineError
from sut_runtime.text.vocabulary import END_ID, PAD_ID
from tests.models import (
    assert_matches_reference,
    layered_spec,
    make_engine,
    random_reference,
    random_sequence,
    reference_run,
    small_spec,
)

TRANSLATOR = random_reference(small_spec())
LANGUAGE_MODEL = random_reference(small_spec(translator=False))
LAYERED = random_reference(layered_spec())
EACH = pytest.mark.parametrize(
    "reference", [TRANSLATOR, LANGUAGE_MODEL, LAYERED], ids=["translator", "lm", "layered"]
)


def every_kind(spec, rng, count):
    kinds = [
        {},
        {"stream": True},
        {"top_logprobs": 3},
        {"search": Forced([8] * 7), "max_tokens": 7},
    ]
    kinds += [{"search": Beam(3)}] if spec.encoder else []
    return [
        random_sequence(spec, rng, i, longest=40, **kinds[i % len(kinds)]) for i in range(count)
    ]


def drain(engine):
    """Each sequence's updates merged into one, in the order in which they finished."""
    merged, finished = {}, []
    while engine.scheduler.busy:
        for update in engine.step():
            whole = merged.setdefault(
                update.sequence_id, dataclasses.replace(update, output=Output())
            )
            whole.output.extend(update.output)
            finished += [whole] if update.finished else []
    return finished


def test_a_request_sent_during_a_long_generation_finishes_before_it():
    engine = make_engine(LANGUAGE_MODEL, "native")
    engine.scheduler.add([Sequence(id=0, max_tokens=90, min_tokens=90)])
    for _ in range(20):
        assert engine.step() == []
    engine.scheduler.add([Sequence(id=1, prompt_ids=[5, 6], max_tokens=5)])
    assert [update.sequence_id for update in drain(engine)] == [1, 0]


def test_a_low_threshold_finishes_in_fewer_ticks_than_its_batch_mate():
    engine = make_engine(LANGUAGE_MODEL, "native")
    engine.scheduler.add(
        [Sequence(id=i, threshold=i, max_tokens=10, min_tokens=10) for i in (1, 0)]
    )
    ticks = {u.sequence_id: tick for tick in range(1, 50) for u in engine.step()}
    assert ticks == {0: 10, 1: 40}


@EACH
def test_abort_at_any_tick_returns_every_page_and_harms_nobody(reference):
    engine = make_engine(reference, "native", max_batch=8, input_budget=16)
    sequences = every_kind(reference.spec, random.Random(1), 10)
    engine.scheduler.add(sequences)
    expected = {update.sequence_id: update.output for update in drain(engine)}
    for ticks in range(0, 60, 3):
        engine.scheduler.add(sequences)
        begun = {update.sequence_id for _ in range(ticks) for update in engine.step()}
        aborted = {s.id for s in random.Random(ticks).sample(sequences, 6)}
        engine.scheduler.abort(aborted)
        for update in drain(engine):
            assert update.sequence_id not in aborted
            assert update.sequence_id in begun or update.output == expected[update.sequence_id]
        assert engine.scheduler.load() == Load(0, 0, 0.0)
        assert all((stack.status == FREE).all() for stack in engine.buffers.stacks.values())


@EACH
@pytest.mark.parametrize("max_ticks", [1, 5])
def test_a_device_with_its_own_memory_and_several_ticks_a_run(monkeypatch, reference, max_ticks):
    """As on a GPU: the host sees only what it pulls, and the backend only what is pushed."""
    monkeypatch.setattr(buffers, "_shares_memory", lambda _: False)
    engine = make_engine(reference, "native", input_budget=8)
    monkeypatch.setattr(engine, "step", lambda: engine.scheduler.step(max_ticks))
    sequences = every_kind(reference.spec, random.Random(2), 20)
    engine.scheduler.add(sequences)
    updates = drain(engine)
    assert len(updates) == 20
    for update in updates:
        assert_matches_reference(reference, sequences[update.sequence_id], update)


def first_tokens(sampling, count=2000, **fields):
    sequences = [
        Sequence(id=i, max_tokens=1, search=dataclasses.replace(sampling, seed=i), **fields)
        for i in range(count)
    ]
    updates = make_engine(LANGUAGE_MODEL, "native").run(sequences)
    log_probs = reference_run(LANGUAGE_MODEL, sequences[0], [0])[2][0]
    log_probs[PAD_ID] = -math.inf
    return Counter(update.output.ids[0] for update in updates), log_probs


@pytest.mark.parametrize("top_k", [None, 53], ids=["fast path", "general path"])
def test_sampling_follows_the_tempered_distribution(top_k):
    counts, log_probs = first_tokens(Sampling(0.6, top_k=top_k))
    observed = torch.tensor([counts[i] / 2000 for i in range(53)])
    assert (observed - (log_probs / 0.6).softmax(0)).abs().max() < 0.03
    assert PAD_ID not in counts


def test_top_k_and_top_p_keep_exactly_the_likeliest():
    counts, log_probs = first_tokens(Sampling(1.0, top_k=4), 300)
    probs, ranked = log_probs.softmax(0).sort(descending=True)
    assert set(counts) == set(ranked[:4].tolist())
    counts, _ = first_tokens(Sampling(1.0, top_p=probs[:2].sum().item() + 1e-3), 300)
    assert set(counts) == set(ranked[:3].tolist())


@pytest.mark.parametrize(
    "penalty", [{"repetition_penalty": 1.4}, {"presence_penalty": 0.7}, {"frequency_penalty": 0.3}]
)
def test_penalties_follow_their_formulas(penalty):
    search = Sampling(**penalty)
    plain = Sequence(id=0, prompt_ids=[7, 8], max_tokens=30, min_tokens=31)
    sequence = dataclasses.replace(plain, id=1, search=search)
    unpenalised, update = make_engine(LANGUAGE_MODEL, "native").run([plain, sequence])
    ids = update.output.ids
    assert ids != unpenalised.output.ids
    assert_matches_reference(LANGUAGE_MODEL, sequence, update)
    for index, row in enumerate(reference_run(LANGUAGE_MODEL, sequence, ids)[2]):
        row[list({7, 8, *ids[:index]})] *= search.repetition_penalty
        for token, count in Counter(ids[:index]).items():
            row[token] -= search.presence_penalty + count * search.frequency_penalty
        row[[PAD_ID, END_ID]] = -math.inf
        assert ids[index] == row.argmax()


@pytest.mark.parametrize("search", [Sampling(), Beam(3), Forced([5, 6, 7])])
def test_top_logprobs_are_the_models_own(search):
    sequence = Sequence(
        id=0, source_ids=[9, 2], max_tokens=3, min_tokens=3, search=search, top_logprobs=4
    )
    (update,) = make_engine(TRANSLATOR, "native").run([sequence])
    values, ids = reference_run(TRANSLATOR, sequence, update.output.ids)[2].topk(4)
    assert [[i for i, _ in top] for top in update.output.top] == ids.tolist()
    assert [p for top in update.output.top for _, p in top] == pytest.approx(
        values.flatten(), abs=1e-4
    )


def test_a_beam_as_wide_as_the_search_space_ranks_it_exactly():
    reference = random_reference(small_spec(vocab_size=6))
    sequence = Sequence(
        id=0, source_ids=[4, 5, 2], max_tokens=2, min_tokens=2, search=Beam(20, 1.0, 20)
    )
    (update,) = make_engine(reference, "native").run([sequence])

    def rank(ids):
        log_probs = reference_run(reference, sequence, ids)[2]
        return ids[-1] != END_ID, -(log_probs[0, ids[0]] + log_probs[1, ids[1]]).item()

    everything = sorted(map(list, itertools.product([0, 3, 4, 5], [0, 2, 3, 4, 5])), key=rank)
    assert [output.ids for output in (update.output, *update.runners_up)] == everything
    assert [position for position, _ in update.explored] == [0, 1, 1, 1, 1]


@pytest.mark.parametrize("dtype", ["float32", "int8"])
@pytest.mark.parametrize("fields", [{}, {"top_logprobs": 1}, {"search": Forced([5, 6, 7])}])
def test_an_overflow_fails_its_own_sequence_only(dtype, fields):
    reference = random_reference(small_spec(translator=False))
    reference.embeddings["target"][20] = 3e38
    bad = Sequence(id=0, prompt_ids=[20, 5], max_tokens=3, **fields)
    good = Sequence(id=1, prompt_ids=[6], max_tokens=1)
    engine = make_engine(reference, "native", dtype)
    failed, fine = engine.run([bad, good])
    assert "not finite" in failed.error
    assert fine.error is None
    assert fine.output == engine.run([good])[0].output


@EACH
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_the_start_up_check_passes_a_sound_backend_and_refuses_a_faulty_one(reference, dtype):
    check_against_reference(make_engine(reference, "torch", dtype).run, reference, dtype, pages=99)
    faulty = random_reference(reference.spec)
    faulty.decoder.layers[0].feed_forward.down.weight.copy_(
        faulty.decoder.layers[0].feed_forward.down.weight.roll(1, 0) * 3
    )
    with pytest.raises(EngineError, match="start-up check failed"):
        check_against_reference(make_engine(faulty, "torch", dtype).run, reference, dtype, pages=99)
