"""The work that the checks give an engine: each kind that a request can ask for, at each size."""

import dataclasses
import itertools
import random
from collections.abc import Iterator
from typing import NamedTuple

from sut_kernels.ladder import ladder
from sut_kernels.spec import ModelSpec, Stack
from sut_runtime.engine.engine import Engine
from sut_runtime.engine.messages import Beam, Forced, Sampling, Sequence
from sut_runtime.engine.options import PAGE_TOKENS, pages_needed
from sut_runtime.engine.self_check.judge import is_dense

# A few tokens of a model that is not dense may differ, so it takes more of them to show a fault.
_DENSE_SAMPLES, _ROUTED_SAMPLES = 8, 32
_THRESHOLDS = (0.1, 0.5, 0.9, 1.0)
_DRAFT_THRESHOLDS = (0.0, 0.01, 0.5)  # At the first every proposal is kept, so all its rows count.
_TEMPERATURES = (0.7, 2.0, 10.0)  # The last leaves a choice even to a model that is very sure.
_SAMPLING = Sampling(top_k=8, top_p=0.8)
_PENALISED = Sampling(repetition_penalty=1.3, presence_penalty=0.7, frequency_penalty=0.4)
_CANDIDATES = 24  # After the bans and the penalties, the `top_k` first are still among these.
_DECIDING_BIAS = 1000.0  # in nats, and so more than any token is behind the best
_BEAM_SIZE = 4
# These are lengths in tokens. The long ones span several of attention's tiles and blocks of keys.
_SOURCES, _PROMPT, _OUTPUT, _DRAFTED_OUTPUT = range(2, 8), 5, 3, 8
_LONG, _LONG_PROMPT = 150, 300


class Case(NamedTuple):
    where: str  # for the message, should it fail
    sequences: list[Sequence]  # Their prompts have one length, and so have their outputs.
    batch: int  # how many run together, with copies if there are too few
    least_rows: int = 0  # Each call to the backend is padded to this many.


def cases(engine: Engine, *, masks: bool = False) -> Iterator[Case]:
    """Yield those that the engine has room for. For `masks`, it must compile `Thirds`."""
    for case in _cases(engine, masks):
        fitting = [s for s in case.sequences if pages_needed(s, engine.spec) <= engine.pages]
        if fitting:
            yield case._replace(sequences=fitting, batch=min(case.batch, engine.policy.max_batch))


def _cases(engine: Engine, masks: bool) -> Iterator[Case]:
    spec, policy = engine.spec, engine.policy
    count = _DENSE_SAMPLES if is_dense(spec) else _ROUTED_SAMPLES
    greedy = [_short(spec, number, _OUTPUT) for number in range(count)]
    yield Case("when sampling", list(map(_sampled, greedy)), count)
    yield Case("with biases", [_biased(spec, s) for s in greedy], count)
    if masks:
        grammar = str(spec.decoder.vocab_size)
        yield Case("with masks", [dataclasses.replace(s, grammar=grammar) for s in greedy], count)
    size = min(_BEAM_SIZE, policy.max_batch)
    beams = [dataclasses.replace(s, search=Beam(size, n_best=size)) for s in greedy]
    yield Case("in a beam", beams, count)
    if engine.has_draft:
        yield Case("with a draft", [_drafted(spec, number) for number in range(count)], 2)
    long = {"in a long sequence": _scored(spec, engine.pages)}
    if spec.encoder is None:
        long["after a long prompt"] = _after_long_prompt(spec, engine.pages, count)
    for where, sequence in long.items():
        yield Case(where, [sequence], 1)
        copies = policy.input_budget // max(sequence.known_tokens, 1)  # These fill a whole chunk.
        if copies > 1:
            yield Case(f"{where} among others", [sequence], copies)
    if spec.encoder is None:
        yield Case("after a cached prefix", _sharing_a_prefix(long["after a long prompt"]), 2)
    yield Case("in a batch", greedy, count)
    if engine.placement.backend != "torch":  # Which kernels run depends on the number of rows.
        yield Case("in a lone sequence", greedy, 1)
        for rung in ladder(max(stack.capacity for stack in engine.buffers.stacks.values())):
            yield Case(f"at {rung} rows", greedy, rung, least_rows=rung)


def _tokens(spec: ModelSpec, stack: Stack, rng: random.Random, count: int) -> list[int]:
    special = spec.special_tokens.ids
    drawn = (rng.randrange(stack.vocab_size) for _ in itertools.count())
    count = min(count, stack.max_positions - 1)
    return list(itertools.islice((token for token in drawn if token not in special), count))


def _source(spec: ModelSpec, rng: random.Random, length: int) -> list[int]:
    if spec.encoder is None:
        return []
    return [*_tokens(spec, spec.encoder, rng, length - 1), spec.special_tokens.end]


def _short(spec: ModelSpec, number: int, outputs: int) -> Sequence:
    rng, positions = random.Random(number), spec.decoder.max_positions
    outputs = min(outputs, positions // 2)
    prompt = 0 if spec.encoder else min(_PROMPT, positions - outputs)
    return Sequence(
        id=number,
        source_ids=_source(spec, rng, _SOURCES[number % len(_SOURCES)]),
        prompt_ids=_tokens(spec, spec.decoder, rng, prompt),
        threshold=_THRESHOLDS[number % len(_THRESHOLDS)],
        max_tokens=outputs,
        min_tokens=outputs + 1,
        top_logprobs=_CANDIDATES,
    )


def _sampled(sequence: Sequence) -> Sequence:
    """One in four is greedy with penalties, and the others sample."""
    temperature = _TEMPERATURES[sequence.id % len(_TEMPERATURES)]
    search = _SAMPLING._replace(temperature=temperature, seed=sequence.id)
    return dataclasses.replace(sequence, search=search if sequence.id % 4 else _PENALISED)


def _biased(spec: ModelSpec, sequence: Sequence) -> Sequence:
    (token,) = _tokens(spec, spec.decoder, random.Random(-sequence.id), 1)
    return dataclasses.replace(sequence, logit_bias=((token, _DECIDING_BIAS),))


def _drafted(spec: ModelSpec, number: int) -> Sequence:
    threshold = _DRAFT_THRESHOLDS[number % len(_DRAFT_THRESHOLDS)]
    sequence = _short(spec, number, _DRAFTED_OUTPUT)
    return dataclasses.replace(sequence, threshold=threshold, drafts=True)


def _scored(spec: ModelSpec, pages: int) -> Sequence:
    """Make a sequence that is scored at full depth, and is as long as the cache allows."""
    for length in range(_LONG, 0, -1):
        rng = random.Random(length)
        ids, source = _tokens(spec, spec.decoder, rng, length), _source(spec, rng, length)
        sequence = Sequence(
            id=0, source_ids=source, max_tokens=len(ids), search=Forced(ids), top_logprobs=4
        )
        if pages_needed(sequence, spec) <= pages:
            break
    return sequence


def _after_long_prompt(spec: ModelSpec, pages: int, outputs: int) -> Sequence:
    """Make a sequence whose one row reads so many keys that attention splits them up."""
    room = min(pages * PAGE_TOKENS, spec.decoder.max_positions)
    sequence = _short(spec, 0, min(outputs, room // 2))
    length = min(_LONG_PROMPT, room - sequence.max_tokens)
    prompt = _tokens(spec, spec.decoder, random.Random(0), length)
    return dataclasses.replace(sequence, prompt_ids=prompt, threshold=1.0)


def _sharing_a_prefix(sequence: Sequence) -> list[Sequence]:
    """Make two sequences, of which the second reads only the later half of its prompt."""
    first, half = dataclasses.replace(sequence, shares_cache=True), len(sequence.prompt_ids) // 2
    prompt = first.prompt_ids[:half] + first.prompt_ids[half:][::-1]
    return [first, dataclasses.replace(first, id=1, prompt_ids=prompt)]
