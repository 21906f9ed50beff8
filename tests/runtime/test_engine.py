import dataclasses
import itertools
import math
import random
from collections import Counter
from unittest import mock

import pytest
import torch

from sut_kernels.state import FREE, STOPPED
from sut_runtime.engine.messages import Beam, Forced, Sampling, Sequence
from sut_runtime.engine.scheduler import Load
from sut_runtime.text.vocabulary import END_ID, PAD_ID
from tests.models import (
    assert_matches_reference,
    drain,
    make_engine,
    random_reference,
    random_sequence,
    reference_run,
    small_spec,
)
from tests.runtime.engines import LANGUAGE_MODEL, LAYERED, TRANSLATOR, every_kind

EACH = pytest.mark.parametrize(
    "reference", [TRANSLATOR, LANGUAGE_MODEL, LAYERED], ids=["translator", "lm", "layered"]
)


def test_a_request_sent_during_a_long_generation_finishes_before_it():
    engine = make_engine(LANGUAGE_MODEL, "native")
    engine.scheduler.add([Sequence(id=0, max_tokens=90, min_tokens=90)])
    for _ in range(20):
        assert engine.step() == []
    engine.scheduler.add([Sequence(id=1, prompt_ids=[5, 6], max_tokens=5)])
    assert [update.sequence_id for update in drain(engine)] == [1, 0]


def rows_emitting_together(requests, **fields):
    """Runs requests of these many sentences, and lists the tokens that each iteration made."""
    engine, ids, counts = make_engine(TRANSLATOR, "native", input_budget=10), itertools.count(), []
    fields |= {"source_ids": [5, 6, 7, 8, END_ID], "max_tokens": 3, "min_tokens": 3}
    for sentences in requests:
        engine.add([Sequence(id=next(ids), **fields) for _ in range(sentences)])
    while engine.scheduler.busy:
        engine.step()
        counts.append(engine.runner.results["count"].item())
    return counts


def test_a_lone_requests_sentences_start_together_and_take_one_iteration_for_two_tokens():
    assert rows_emitting_together([6]) == [0, 0, 6, 12]


@pytest.mark.parametrize("fields", [{"stream": True}, {"top_logprobs": 1}])
def test_a_lone_request_whose_tokens_the_host_must_see_takes_an_iteration_for_each(fields):
    assert rows_emitting_together([2], **fields) == [2, 2, 2]


def test_the_decoder_waits_for_no_source_beside_a_stream_or_another_request():
    assert rows_emitting_together([3, 3]) == [0, 0, 0, *[2, 2, 2, 0] * 2, 2, 2, 2]
    assert rows_emitting_together([6], stream=True)[:4] == [0, 0, 0, 2]


@pytest.mark.parametrize(("stream", "most_budgets"), [(True, 1), (False, 4)])
def test_a_streams_token_waits_for_one_budget_of_sources(stream, most_budgets):
    engine, loops = make_engine(TRANSLATOR, "native", input_budget=10), 4
    fields = {"source_ids": [5, 6, 7, 8, END_ID], "max_tokens": 30, "min_tokens": 30}
    engine.scheduler.add([Sequence(id=0, stream=stream, **fields)])
    for _ in range(loops):
        engine.step()
    engine.scheduler.add([Sequence(id=number, **fields) for number in range(1, 13)])
    encoded = []
    with mock.patch.object(engine.backend, "project_source", wraps=engine.backend.project_source):
        while engine.scheduler.busy:
            engine.step()
            encoded.append(sum(c.args[0] for c in engine.backend.project_source.call_args_list))
    assert encoded[-1] == 12 * 5
    in_a_token = [b - a for a, b in zip([0, *encoded], encoded[loops - 1 :], strict=False)]
    assert max(in_a_token) == 10 * most_budgets


def test_a_low_threshold_finishes_in_fewer_ticks_than_its_batch_mate():
    engine = make_engine(LANGUAGE_MODEL, "native")
    for i in (1, 0):
        engine.scheduler.add([Sequence(id=i, threshold=i, max_tokens=10, min_tokens=10)])
    with mock.patch.object(engine.backend, "tick", wraps=engine.backend.tick) as tick:
        ticks = {u.sequence_id: tick.call_count for _ in range(50) for u in engine.step()}
    assert ticks == {0: 10, 1: 40}


@EACH
@pytest.mark.parametrize("separate", [False, True], ids=["shared", "separate"])
def test_abort_at_any_tick_returns_every_page_and_harms_nobody(reference, separate):
    engine = make_engine(reference, "native", separate=separate, max_batch=8, input_budget=16)
    sequences = every_kind(reference.spec, random.Random(1), 10)
    engine.scheduler.add(sequences)
    expected = {update.sequence_id: update.output for update in drain(engine)}
    for ticks in range(20) if separate else range(0, 60, 3):
        engine.scheduler.add(sequences)
        begun = {update.sequence_id for _ in range(ticks) for update in engine.step()}
        aborted = {s.id for s in random.Random(ticks).sample(sequences, 6)}
        engine.abort(aborted)
        for update in drain(engine):
            assert update.sequence_id not in aborted
            assert update.sequence_id in begun or update.output == expected[update.sequence_id]
        assert engine.scheduler.load() == Load(0, 0, 0.0)
        engine.run([sequences[0]])  # rows are freed with the next step
        for stack in engine.buffers.state.stacks.values():
            assert set(stack.rows.status.tolist()) <= {FREE, STOPPED}


@EACH
@pytest.mark.parametrize("sizes", [{"input_budget": 8}, {"max_batch": 3}, {"input_budget": 500}])
def test_a_device_with_its_own_memory_gives_the_same_bits(reference, sizes):
    sequences = every_kind(reference.spec, random.Random(2), 70)
    outcomes = []
    for separate in (False, True):
        engine = make_engine(reference, "native", separate=separate, **sizes)
        engine.scheduler.add(sequences)
        outcomes.append({u.sequence_id: (u.input_steps, u.output) for u in drain(engine)})
    assert len(outcomes[0]) == 70
    assert outcomes[0] == outcomes[1]


def test_the_next_iteration_is_launched_before_the_last_is_read(monkeypatch):
    engine, events = make_engine(TRANSLATOR, "native", separate=True), []
    read_back = engine.buffers.read_back

    def watched(records, candidates):
        wait, number = read_back(records, candidates), sum(kind == "launch" for kind, _ in events)
        events.append(("launch", number))
        return lambda: events.append(("wait", number)) or wait()

    monkeypatch.setattr(engine.buffers, "read_back", watched)
    engine.run([Sequence(id=0, source_ids=[5, 2], max_tokens=6, min_tokens=7)])  # 24 ticks
    assert events == [
        ("launch", 0),
        *(event for n in range(3) for event in (("launch", n + 1), ("wait", n))),
        ("wait", 3),
    ]


def test_sources_in_flight_do_not_shorten_iterations(monkeypatch):
    """With 32 clients, each of which sends its next sentence as soon as it has a reply."""
    engine = make_engine(TRANSLATOR, "native", separate=True, max_batch=64, input_budget=512)
    emit, rng = mock.Mock(wraps=engine.backend.emit), random.Random(0)
    monkeypatch.setattr(engine.backend, "emit", emit)
    waiting = [random_sequence(TRANSLATOR.spec, rng, i, prompt_ids=[]) for i in range(300)]
    engine.scheduler.add([waiting.pop() for _ in range(32)])
    steps = 0
    while waiting:
        engine.scheduler.add([waiting.pop() for _ in engine.step() if waiting])
        steps += 1
    assert emit.call_count > 10 * steps


@pytest.mark.parametrize("search", [Sampling(), Beam(4)])
def test_what_is_sent_does_not_grow_with_the_tables(monkeypatch, search):
    def words_sent(**sizes):
        engine, sent = make_engine(TRANSLATOR, "native", separate=True, **sizes), []
        mirror, send = engine.buffers.mirror, engine.buffers.mirror.send
        monkeypatch.setattr(
            mirror, "send", lambda: sent.append(sum(map(len, mirror._words))) or send()
        )
        engine.run([Sequence(id=0, source_ids=[5, 2], max_tokens=6, min_tokens=7, search=search)])
        return sent

    sent = words_sent(max_batch=4, cache_tokens=64)
    assert sent == words_sent(max_batch=256, cache_tokens=32768)
    assert max(sent[1:]) <= (0 if search == Sampling() else 4 * (8 + 5))


def first_tokens(sampling, count=2000, **fields):
    sequences = [
        Sequence(id=i, max_tokens=1, search=sampling._replace(seed=i), **fields)
        for i in range(count)
    ]
    updates = make_engine(LANGUAGE_MODEL, "native").run(sequences)
    log_probs = reference_run(LANGUAGE_MODEL, sequences[0], [0])[2][0]
    log_probs[PAD_ID] = -math.inf
    return Counter(update.output.ids[0] for update in updates), log_probs


@pytest.mark.parametrize("top_k", [None, 52])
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


def test_each_of_a_beams_best_hypotheses_has_its_traces():
    fields = {"source_ids": [4, 5, 2], "prompt_ids": [7], "threshold": 0.6, "trace": True}
    sequence = Sequence(id=0, max_tokens=5, search=Beam(3, n_best=3), **fields)
    (update,) = make_engine(TRANSLATOR, "native").run([sequence])
    assert len(update.runners_up) == 2
    for output in (update.output, *update.runners_up):
        assert_matches_reference(TRANSLATOR, sequence, dataclasses.replace(update, output=output))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # of numpy, in Triton's interpreter
@pytest.mark.parametrize(
    ("backend", "dtype"),
    [("native", "float32"), ("native", "int8"), ("torch", "float32"), ("triton", "float32")],
)
@pytest.mark.parametrize(
    "search", [Sampling(), Sampling(1.0, top_k=9, top_p=0.5), Forced([5, 6, 7]), Beam(2)]
)
def test_an_overflow_fails_its_own_sequence_only(backend, dtype, search):
    reference = random_reference(small_spec(translator=False))
    reference.embeddings["target"][20] = 3e38
    bad = Sequence(id=0, prompt_ids=[20, 5], max_tokens=3, search=search, top_logprobs=1)
    good = Sequence(id=1, prompt_ids=[6], max_tokens=1)
    engine = make_engine(reference, backend, dtype)
    failed, fine = engine.run([bad, good])
    assert "not finite" in failed.error
    assert fine.error is None
    assert_matches_reference(reference, good, fine, tolerance=2e-4 if dtype == "float32" else 1)
