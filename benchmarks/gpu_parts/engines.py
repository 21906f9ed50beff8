"""Whole translations with random weights: 25 tokens in and 25 out, all sent at once."""

import functools
import random
import statistics
from collections.abc import Iterator
from typing import Any

import torch

from benchmarks.gpu_parts.compiling import climb_ladders, compile_launches, this_architecture
from benchmarks.gpu_parts.shapes import SHAPES, t5
from benchmarks.gpu_parts.timing import DEVICE, ON_GPU, Row, median_ms, profile
from sut_kernels.spec import ModelSpec
from sut_runtime.engine.engine import Engine
from sut_runtime.engine.messages import Beam, Sampling, Sequence
from sut_runtime.engine.options import EngineOptions
from sut_runtime.engine.self_check import check_against_reference
from sut_runtime.model.random_weights import random_tensor, routed_spec
from sut_runtime.model.reference import ReferenceModel

_TINY = {"width": 16, "heads": 1, "vocab_size": 32, "max_positions": 8}
_TINY_SHAPES = {
    "sut-base": routed_spec(experts=2, top_k=1, loops=2, head_width=16, **_TINY),
    "t5-base": t5(gated=False, layers=1, **_TINY),
}
_TOKENS, _BATCHES = (25, (1, 32, 128)) if ON_GPU else (2, (1,))
_RACED = 32 if ON_GPU else 1  # the batch at which backends and searches are compared
_SEARCHES: dict[str, Sampling | Beam] = {
    "greedy": Sampling(),
    "sampling": Sampling(1.0),
    "top-p, penalty": Sampling(1.0, top_p=0.9, repetition_penalty=1.2),
    "beam of 4": Beam(4),
}
_RIVALS: dict[str, dict[str, Any]] = {
    "no graphs": {"cuda_graphs": False},
    "torch": {"backend": "torch"},
}
_MAX_MEDIAN_ERROR = {"float16": 0.02, "bfloat16": 0.15}  # nats


def translate(name: str) -> Iterator[Row]:
    spec = (SHAPES if ON_GPU else _TINY_SHAPES)[name]
    dtype = "bfloat16" if spec.overflows_float16 and ON_GPU else "float16"
    if ON_GPU:
        ladders = functools.partial(climb_ladders, [(name, dtype)])
        compile_launches(ladders, this_architecture(), inspect=False)
    reference = _reference(spec)
    options: dict[str, Any] = {"device": str(DEVICE), "dtype": dtype, "backend": "triton"}

    def start(**changes: Any) -> Engine:
        weights = reference.state_dict()
        return Engine(spec, weights.__getitem__, EngineOptions(**options | changes))

    engine, measure = start(), functools.partial(_measure, reference)
    if ON_GPU:
        check_against_reference(engine, reference)
    greedy_ms: dict[int, float] = {}
    for batch in _BATCHES:
        for threshold in (1.0, 0.8, 0.6) if spec.halts else (1.0,):
            row = measure(engine, "triton", batch, threshold=threshold, profiled=threshold == 1)
            greedy_ms.setdefault(batch, row["ms"])
            yield row
    for search in list(_SEARCHES)[1:]:
        yield measure(engine, "triton", _RACED, search=search)
    for label, changes in _RIVALS.items():
        row = measure(start(**changes), label, _RACED, repeats=2)
        yield row | {"over_triton": row["ms"] / greedy_ms[_RACED]}


def _reference(spec: ModelSpec) -> ReferenceModel:
    model = ReferenceModel(spec).eval()
    model.load_state_dict({name: random_tensor(spec, name) for name in model.state_dict()})
    return model


def _measure(
    reference: ReferenceModel,
    engine: Engine,
    label: str,
    batch: int,
    *,
    threshold: float = 1.0,
    search: str = "greedy",
    profiled: bool = False,
    repeats: int = 7,
) -> Row:
    rng, spec = random.Random(batch), engine.spec
    ids, end = range(4, spec.decoder.vocab_size), spec.special_tokens.end
    sequences = [
        Sequence(
            id=number,
            source_ids=[*rng.choices(ids, k=_TOKENS - 1), end],
            threshold=threshold,
            max_tokens=_TOKENS,
            min_tokens=_TOKENS + 1,
            search=_SEARCHES[search],
        )
        for number in range(batch)
    ]
    runs = []
    ms = median_ms(lambda: runs.append(engine.run(sequences)), repeats)
    if any(u.error or len(u.output.ids) != _TOKENS for updates in runs for u in updates):
        raise AssertionError(f"{label}: a sequence failed, or was cut short")
    errors = []
    for sequence, update in list(zip(sequences, runs[-1], strict=True))[:: max(1, batch // 2 - 1)]:
        errors += _errors(reference, sequence, update.output.ids, update.output.logprobs)
    if not (error := statistics.median(errors)) <= _MAX_MEDIAN_ERROR[engine.placement.dtype]:
        raise AssertionError(f"{label}: log-probabilities are off by {error}, at the median")
    row = {"engine": label, "sentences": batch, "threshold": threshold, "search": search, "ms": ms}
    row |= {"tokens_per_s": 1000 * batch * _TOKENS / ms, "error": error}
    if profiled and ON_GPU:
        row["busy"], row["all"] = profile(lambda: engine.run(sequences))
    return row


@torch.no_grad()
def _errors(
    reference: ReferenceModel, sequence: Sequence, ids: list[int], log_probs: list[float]
) -> list[float]:
    inputs = torch.tensor([[reference.spec.special_tokens.start, *ids[:-1]]])
    states = reference(
        torch.tensor([sequence.source_ids]), inputs, sequence.threshold
    ).decoder.states
    expected = reference.logits(states).log_softmax(dim=1)[list(range(len(ids))), ids]
    errors: list[float] = (expected - torch.tensor(log_probs)).abs().tolist()
    return errors
