"""The start-up comparison of a GPU engine with the reference model.

Which kernels run depends on the number of rows, so the same few sequences are run for every size
that a graph is recorded at. The reference model runs once for each different output.
"""

import dataclasses
import itertools
import random
from collections.abc import Iterator

import torch
from torch import Tensor

from sut_kernels.interface import Backend
from sut_kernels.ladder import ladder
from sut_kernels.spec import ModelSpec, Stack, StackName
from sut_runtime.engine.admission import draw_uniforms
from sut_runtime.engine.engine import Engine
from sut_runtime.engine.messages import Forced, Sampling, Sequence, Update
from sut_runtime.engine.options import PAGE_TOKENS, pages_needed
from sut_runtime.errors import EngineError
from sut_runtime.model.reference import ReferenceModel

_TOLERANCES = {"float32": 0.002, "float16": 0.05, "bfloat16": 0.3}  # nats
# Rounding can tip a near-tie in a router or gate, which changes that token and those after it.
# A faulty kernel changes most tokens.
_MIN_AGREEMENT = 0.7
_THRESHOLDS = (0.1, 0.5, 0.9, 1.0)
_SEQUENCES = 12
_SHORT, _SHORT_OUTPUT = 7, 3  # tokens, at most
_LONG = 96  # This spans three of attention's blocks of keys.
_LONG_PROMPT = 300
_SAMPLING = Sampling(temperature=1.0, top_k=40, top_p=0.8)


def check_against_reference(engine: Engine, reference: ReferenceModel) -> None:
    spec, judge = engine.spec, _Judge(reference, _TOLERANCES[engine.placement.dtype])
    seq_slots, greedy = engine.buffers.seq_slots, [_short(spec, n) for n in range(_SEQUENCES)]
    sampled = [dataclasses.replace(s, search=_SAMPLING._replace(seed=s.id)) for s in greedy]
    capacities = {name: stack.capacity for name, stack in engine.buffers.stacks.items()}
    judge.require(engine, sampled, seq_slots, "when sampling")
    judge.require(engine, [_long(spec, engine.pages)], 1, "in a long sequence")
    if spec.encoder is None:
        judge.require(engine, [_after_long_prompt(spec, engine.pages)], 1, "after a long prompt")
    try:
        for rung in ladder(max(capacities.values())):
            engine.runner.backend = _Padded(engine.backend, rung, capacities)
            batch = min(max(rung // _SHORT, 1), seq_slots)
            judge.require(engine, greedy, batch, f"at {rung} rows")
    finally:
        engine.runner.backend = engine.backend


class _Padded:
    """A backend that pads each call to at least `rows`, which the batch may be unable to fill."""

    def __init__(self, inner: Backend, rows: int, capacities: dict[StackName, int]) -> None:
        self._inner = inner
        self._least = {name: min(rows, capacity) for name, capacity in capacities.items()}

    def tick(self, stack: StackName, rows: int) -> None:
        self._inner.tick(stack, max(rows, self._least[stack]))

    def emit(self, rows: int) -> None:
        self._inner.emit(max(rows, self._least["decoder"]))

    def project_source(self, rows: int) -> None:
        self._inner.project_source(max(rows, self._least["encoder"]))


def _tokens(spec: ModelSpec, stack: Stack, rng: random.Random, count: int) -> list[int]:
    special = spec.special_tokens.ids
    drawn = (rng.randrange(stack.vocab_size) for _ in itertools.count())
    count = min(count, stack.max_positions - 1)
    return list(itertools.islice((token for token in drawn if token not in special), count))


def _source(spec: ModelSpec, rng: random.Random, length: int) -> list[int]:
    if spec.encoder is None:
        return []
    return [*_tokens(spec, spec.encoder, rng, length - 1), spec.special_tokens.end]


def _short(spec: ModelSpec, number: int) -> Sequence:
    rng, length = random.Random(number), number % (_SHORT - 1) + 2
    outputs = min(_SHORT_OUTPUT, spec.decoder.max_positions // 2)
    prompt = 0 if spec.encoder else min(length - 2, spec.decoder.max_positions - outputs)
    return Sequence(
        id=number,
        source_ids=_source(spec, rng, length),
        prompt_ids=_tokens(spec, spec.decoder, rng, prompt),
        threshold=_THRESHOLDS[number % len(_THRESHOLDS)],
        max_tokens=outputs,
        min_tokens=outputs + 1,
    )


def _long(spec: ModelSpec, pages: int) -> Sequence:
    """Make a sequence that is scored at full depth, and is as long as the cache allows."""
    for length in range(_LONG, 0, -1):
        rng = random.Random(length)
        ids, source = _tokens(spec, spec.decoder, rng, length), _source(spec, rng, length)
        sequence = Sequence(id=0, source_ids=source, max_tokens=len(ids), search=Forced(ids))
        if pages_needed(sequence, spec) <= pages:
            break
    return sequence


def _after_long_prompt(spec: ModelSpec, pages: int) -> Sequence:
    """Make a sequence whose one row reads so many keys that attention splits them up."""
    room = min(pages * PAGE_TOKENS, spec.decoder.max_positions)
    outputs = min(_SEQUENCES, room // 2)
    prompt = _tokens(spec, spec.decoder, random.Random(0), min(_LONG_PROMPT, room - outputs))
    return Sequence(id=0, prompt_ids=prompt, max_tokens=outputs, min_tokens=outputs + 1)


class _Judge:
    def __init__(self, reference: ReferenceModel, tolerance: float) -> None:
        self._reference, self._tolerance = reference, tolerance
        self._special = reference.spec.special_tokens
        self._known: dict[str, list[tuple[int, float, bool]]] = {}

    def require(self, engine: Engine, sequences: list[Sequence], batch: int, where: str) -> None:
        """Run each sequence at least once, `batch` at a time."""
        sequences = [s for s in sequences if pages_needed(s, engine.spec) <= engine.pages]
        copies, agreements = itertools.cycle(sequences), []
        for _ in range(0, len(sequences), batch):
            group = [dataclasses.replace(next(copies), id=number) for number in range(batch)]
            for sequence, update in zip(group, engine.run(group), strict=True):
                agreements += self._compare(sequence, update)
        if sum(agreements) < _MIN_AGREEMENT * len(agreements):
            raise EngineError(
                f"start-up check failed: {where}, only {sum(agreements)} of {len(agreements)} "
                "tokens match the reference model; try --dtype float32 or --backend torch"
            )

    def _compare(self, sequence: Sequence, update: Update) -> list[bool]:
        """Say for each token whether its choice, steps and log-probability match the reference."""
        output, size = update.output, self._reference.spec.decoder.vocab_size
        if update.error or not all(0 <= token < size for token in output.ids):
            raise EngineError(f"start-up check failed: {update.error or 'an id is out of range'}")
        key = repr((dataclasses.replace(sequence, id=0), output.ids))
        if key not in self._known:
            self._known[key] = list(self._expect(sequence, output.ids))
        return [
            allowed and steps == ran and abs(log_prob - found) <= self._tolerance
            for (steps, log_prob, allowed), ran, found in zip(
                self._known[key], output.steps, output.logprobs, strict=True
            )
        ]

    @torch.no_grad()
    def _expect(self, sequence: Sequence, ids: list[int]) -> Iterator[tuple[int, float, bool]]:
        start = len(sequence.prompt_ids)
        source = torch.tensor([sequence.source_ids]) if sequence.source_ids else None
        inputs = torch.tensor([[self._special.start, *sequence.prompt_ids, *ids[:-1]]])
        decoded = self._reference(source, inputs, sequence.threshold, prompt_length=start).decoder
        log_probs = self._reference.logits(decoded.states[start:]).log_softmax(dim=1)
        for index, (token, row) in enumerate(zip(ids, log_probs, strict=True)):
            allowed = self._could_be_chosen(sequence, index, token, row)
            yield int(decoded.steps[start + index]), float(row[token]), allowed

    def _could_be_chosen(self, sequence: Sequence, index: int, token: int, row: Tensor) -> bool:
        search = sequence.search
        if not isinstance(search, Sampling):
            return True
        banned = {self._special.pad, *self._special.ends} - {None}
        row = row.index_fill(0, torch.tensor([*banned]), -torch.inf)
        if not search.temperature:
            return bool(row[token] >= row.max() - self._tolerance)
        values, kept = row.topk(min(search.top_k or len(row), len(row)))
        count = int((values.softmax(dim=0).cumsum(dim=0) < search.top_p).sum()) + 1
        probs, kept = values[:count].softmax(dim=0), kept[:count]
        # Rounding moves every probability, and can add or drop the least likely that is kept.
        slack = self._tolerance / 2 + float(probs[-1]) * min(1, 10 * self._tolerance)
        uniform = draw_uniforms(search, sequence.max_tokens)[index]
        low, high = float(probs[kept < token].sum()), float(probs[kept <= token].sum())
        likely = bool(row[token] >= values[:count][-1] - self._tolerance)
        return likely and bool(low - slack <= uniform <= high + slack)
