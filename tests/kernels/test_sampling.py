"""Every backend's `emit`, against a sampler that sorts, on logits that the test chooses."""

import functools
import random
from collections import Counter

import numpy as np
import pytest
import torch

from sut_runtime.engine.admission import draw_uniforms
from sut_runtime.engine.messages import Sampling, Sequence
from tests.models import END_ID, PAD_ID, dense_language_model, make_engine, random_reference
from tests.runtime.grammars import allowed_after

LOGITS = {
    "flat": lambda rng, size: rng.normal(size=size),
    "peaked": lambda rng, size: 6 * rng.normal(size=size) - 40,
    "tied": lambda rng, size: rng.integers(4, size=size),
    "equal": lambda rng, size: np.ones(size),
    "banned first": lambda rng, size: rng.normal(size=size) + 9 * (np.arange(size) < 3),
}
SEARCHES = [
    Sampling(1.0),
    Sampling(0.7, top_k=1),
    Sampling(1.5, top_k=7),
    Sampling(1.0, top_k=4500),
    Sampling(1.0, top_k=10**12, top_p=0.93),
    Sampling(1e-4, top_p=0.6),
    Sampling(100.0, top_p=0.21),
    Sampling(0.8, top_k=41, top_p=0.71),
    Sampling(1.0, top_p=1e-60),
    Sampling(repetition_penalty=1.3),
    Sampling(repetition_penalty=0.2, frequency_penalty=0.7),
    Sampling(0.9, top_k=3, presence_penalty=-1.5, frequency_penalty=0.37),
    Sampling(1.0, top_p=0.9, repetition_penalty=1.2, presence_penalty=0.5),
]
GRAMMARS = {0: "99 2", 3: "99 3", 7: "99 0", 9: "99 3", 12: "99 2"}  # by the search's number
BIASED = (2, 6, 10, 12)
ROUNDING = 2e-6  # of a float32 sum of probabilities


def model_with(logits):
    reference = random_reference(dense_language_model(len(logits)))
    reference.embeddings["output"].zero_()
    reference.logit_bias.copy_(torch.from_numpy(logits))
    return reference


def choices(spec, log_probs, sequence, outputs):
    """The next token; or the few between which rounding decides."""
    search, scores = sequence.search, log_probs.copy()
    scores[list({*sequence.prompt_ids, *outputs})] *= search.repetition_penalty
    for token, count in Counter(outputs).items():
        scores[token] -= search.presence_penalty + count * search.frequency_penalty
    for token, bias in sequence.logit_bias:
        scores[token] += bias
    if sequence.grammar:
        scores[[*{*range(len(scores))} - allowed_after(spec, sequence.grammar, outputs)]] = -np.inf
    scores[[PAD_ID, END_ID]] = -np.inf
    if not search.temperature:
        return {scores.argmax()}
    weights = np.exp((scores - scores.max()) / search.temperature)
    ranked = np.argsort(-scores, kind="stable")[: search.top_k]
    masses = weights[ranked].cumsum() / weights[ranked].sum()
    uniform, found = float(draw_uniforms(search, sequence.max_tokens)[len(outputs)]), set()
    for error in (-ROUNDING, 0, ROUNDING):
        kept = np.sort(ranked[: masses.searchsorted(search.top_p + error) + 1])
        running = weights[kept].cumsum() / weights[kept].sum()
        found |= set(kept[running.searchsorted([uniform - ROUNDING, uniform + ROUNDING], "right")])
    return found


@pytest.mark.parametrize("kind", LOGITS)
@pytest.mark.parametrize("size", [53, 9001])
@pytest.mark.parametrize(
    ("backend", "dtype"), [("torch", "float32"), ("native", "int8"), ("triton", "float16")]
)
def test_tokens_and_candidates_are_those_of_a_sampler_that_sorts(backend, dtype, size, kind):
    logits = LOGITS[kind](np.random.default_rng(size), size).astype(np.float32)
    log_probs = torch.from_numpy(logits).double().log_softmax(0).numpy()
    engine = make_engine(model_with(logits), backend, dtype)
    interpreted = engine.placement.backend == "triton" and engine.placement.device.type == "cpu"
    length, rng = 3 if interpreted else 40, random.Random(0)
    likeliest = np.argsort(-logits, kind="stable")
    prompt = functools.partial(rng.choices, likeliest[:6].tolist())
    biased = {*likeliest[:6].tolist(), size - 1, *rng.sample(range(size), min(size // 2, 1017))}
    biases = tuple((token, rng.uniform(-4, 4)) for token in sorted(biased))
    sequences = [
        Sequence(
            id=number,
            prompt_ids=prompt(k=3) if search.repetition_penalty != 1 else [],
            search=search._replace(seed=number),
            max_tokens=length,
            min_tokens=length + 1,
            top_logprobs={2: 20, 11: 3}.get(number, 0),
            grammar=GRAMMARS.get(number),
            logit_bias=biases if number in BIASED else (),
        )
        for number, search in enumerate(SEARCHES)
    ]
    for sequence, update in zip(sequences, engine.run(sequences), strict=True):
        ids, wanted = update.output.ids, likeliest[: sequence.top_logprobs]
        assert len(ids) == length
        for index, token in enumerate(ids):
            assert token in choices(engine.spec, log_probs, sequence, ids[:index]), sequence.search
        assert update.output.logprobs == pytest.approx(log_probs[ids], abs=1e-4)
        assert len(update.output.top) == (length if sequence.top_logprobs else 0)
        for top in update.output.top:
            tokens, values = map(list, zip(*top, strict=True))
            assert values == pytest.approx(log_probs[wanted], abs=1e-4)
            assert logits[tokens].tolist() == logits[wanted].tolist()
            assert tokens == wanted.tolist() or backend == "torch"  # whose ties are in any order
