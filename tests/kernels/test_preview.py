"""The preview of a large vocabulary, beside the same engine with every logit scored."""

import dataclasses
import functools
import math
import random

import pytest
import torch

from sut_kernels.native import instruction_sets
from sut_kernels.preview import has_preview, vocabulary_macs
from sut_runtime.engine.messages import Beam, Forced, Sampling, Sequence
from sut_runtime.engine.policy import Policy
from sut_runtime.engine.self_check.thirds import Thirds, is_allowed
from sut_runtime.model.macs import MacCounter
from tests import models
from tests.models import (
    assert_matches_reference,
    layered_spec,
    random_reference,
    random_sequence,
)

SPEC = layered_spec(width=260, vocab_size=16421)  # Both end in part of a vector.
EXACT = Policy(max_batch=20, input_budget=32, budget_ticks=1, previews=False)
make_engine = functools.partial(models.make_engine, threads=1)


@pytest.fixture(scope="module")
def reference():
    """As in real models, rows are huge along a direction in which the tokens hardly differ."""
    model = random_reference(SPEC)
    embedding, flat = model.embeddings["output"], torch.ones(260) / 260**0.5
    embedding.copy_(torch.randn_like(embedding) / 4 + 3 * torch.randn(16421, 1) * flat.roll(1) / 4)
    embedding[:, :8] -= 0.98 * embedding[:, :8].mean(dim=1, keepdim=True)
    model.decoder.final_norm.weight[:8] = 8
    for layer in model.decoder.layers:
        layer.feed_forward.down.weight[:8] = layer.feed_forward.down.weight[0] * 20
    return model


@pytest.fixture(scope="module")
def previewed(reference):
    return make_engine(reference, "native", "int8", compile_grammar=Thirds)


@pytest.fixture(scope="module")
def exact(reference):
    return make_engine(reference, "native", "int8", policy=EXACT, compile_grammar=Thirds)


def sequences(count=20, **fields):
    fields = {"search": Sampling(), "max_tokens": 1, "prompt_ids": []} | fields
    return [random_sequence(SPEC, random.Random(i), i, **fields) for i in range(count)]


def test_it_finds_the_likeliest_tokens_and_moves_their_log_probabilities_little(previewed, exact):
    work = sequences(100, top_logprobs=3)
    pairs = list(zip(previewed.run(work), exact.run(work), strict=True))
    assert {(ours.shortlists, whole.shortlists) for ours, whole in pairs} == {(1, 0)}
    same = [(a.output, b.output) for a, b in pairs if a.output.ids == b.output.ids]
    assert len({ours.ids[0] for ours, _ in same}) > 10  # so that the next line means something
    assert len(same) >= 92
    moves = torch.tensor([ours.logprobs[0] - whole.logprobs[0] for ours, whole in same])
    assert 0 < moves.abs().median() < 0.1  # Random weights leave far more outside the shortlist.
    for ours, whole in same:  # What is listed is scored exactly, so it all moves alike.
        exactly = dict(whole.top[0])
        for token, value in ours.top[0]:
            if token in exactly:
                move = ours.logprobs[0] - whole.logprobs[0]
                assert value - exactly[token] == pytest.approx(move, abs=1e-4)


@pytest.mark.parametrize(
    "fields",
    [
        {"search": Forced([7, 16420, 300]), "max_tokens": 3},
        {"search": Sampling(0.8, seed=1), "max_tokens": 3},
        {"search": Sampling(frequency_penalty=1), "max_tokens": 3},
        {"search": Sampling(repetition_penalty=1.3), "max_tokens": 3},
        {"logit_bias": ((4000, 100.0),)},
    ],
)
def test_a_search_that_needs_every_logit_gets_them_beside_one_that_does_not(
    previewed, exact, fields
):
    work = [*sequences(9, **fields), *sequences()[9:]]
    for ours, whole in zip(previewed.run(work)[:9], exact.run(work[:9]), strict=True):
        assert (ours.output, ours.shortlists) == (whole.output, 0)


def test_a_mask_and_the_bans_hold(previewed, exact):
    work = sequences(grammar="16421", max_tokens=4, min_tokens=0)
    pairs = list(zip(previewed.run(work), exact.run(work), strict=True))
    assert all(is_allowed(t, at) for ours, _ in pairs for at, t in enumerate(ours.output.ids))
    assert sum(ours.output.ids == whole.output.ids for ours, whole in pairs) >= 16
    assert {ours.shortlists for ours, _ in pairs} == {2}

    model = random_reference(SPEC)
    model.logit_bias[0, [SPEC.special_tokens.pad, SPEC.special_tokens.end]] = torch.tensor(
        [90.0, 60]
    )
    (update,) = make_engine(model, "native", "int8").run(sequences(1, min_tokens=3, max_tokens=9))
    assert [token in SPEC.special_tokens.ids for token in update.output.ids] == [False, False, True]


def test_it_gives_the_same_bits_in_any_batch_and_on_every_x86_set(
    reference, previewed, monkeypatch
):
    work = [*sequences(max_tokens=4)[:15], *sequences(search=Beam(3), max_tokens=4)[15:]]
    expected = [previewed.run([sequence])[0].output for sequence in work]
    for name in instruction_sets()[:-1]:
        monkeypatch.setenv("SUT_INSTRUCTION_SET", name)
        engine = make_engine(reference, "native", "int8", max_batch=70, input_budget=500)
        assert [update.output for update in engine.run(work)] == expected


def test_a_draft_changes_no_token_and_is_charged_for_its_shortlists(reference, previewed):
    (sequence,) = sequences(1, max_tokens=12, min_tokens=12, threshold=1.0, max_steps=None)
    engine = make_engine(reference, "native", "int8", draft=reference)
    (update,) = engine.run([dataclasses.replace(sequence, drafts=True, threshold=0.999999)])
    assert update.output == previewed.run([sequence])[0].output
    assert 0 < update.draft_work.macs < 12 * vocabulary_macs(SPEC, shortlists=0)


def test_tied_inputs_are_read_from_the_table():
    spec = dataclasses.replace(SPEC, tie_source_embedding=True, tie_output_embedding=True)
    model = random_reference(spec)
    model.embeddings["target"] += torch.randn(260) / 20
    (sequence,) = sequences(1, search=Forced([7, 16420, 300, 12]), max_tokens=4)
    (update,) = make_engine(model, "native", "int8").run([sequence])
    assert_matches_reference(model, sequence, update, tolerance=0.15)


def test_a_row_that_is_not_finite_fails():
    model = random_reference(SPEC)
    model.decoder.final_norm.weight[3] = math.inf
    (update,) = make_engine(model, "native", "int8").run(
        [Sequence(id=0, source_ids=[5], max_tokens=3)]
    )
    assert "not finite" in update.error


def test_float32_and_small_vocabularies_count_the_whole_product(reference):
    (sequence,) = sequences(1)
    (update,) = make_engine(reference, "native").run([sequence])
    assert_matches_reference(reference, sequence, update)
    assert update.shortlists == 0

    def logits(spec, shortlists):
        counter, token = MacCounter(spec, 3, None, shortlists), [(0, spec.decoder.steps)]
        return counter.decoder(token, logits=True) - counter.decoder(token, logits=False)

    assert not has_preview(layered_spec())
    assert (logits(layered_spec(), 1), logits(SPEC, 0)) == (53 * 48, 16421 * 260)
    basis, tables, estimates = 260 * 292, 16 * 260, 16421 * (32 + 65)
    assert logits(SPEC, 1) == basis + tables + estimates + 128 * 260
