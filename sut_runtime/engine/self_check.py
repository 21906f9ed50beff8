"""The start-up comparison of a GPU engine with the reference model."""

import random
from collections.abc import Callable

import torch

from sut_kernels.spec import Stack
from sut_runtime.engine.messages import Sequence, Update
from sut_runtime.engine.options import pages_needed
from sut_runtime.errors import EngineError
from sut_runtime.model.reference import ReferenceModel

_TOLERANCES = {"float32": 0.002, "float16": 0.05, "bfloat16": 0.3}  # nats
# Rounding can tip a near-tie in a router or gate, which changes that token and those after it.
# A faulty kernel changes most tokens.
_MIN_AGREEMENT = 0.7
_THRESHOLDS = (0.1, 0.5, 0.9, 1.0)
_SEQUENCES = 12
_MAX_LENGTH = 6


def check_against_reference(
    run: Callable[[list[Sequence]], list[Update]],
    reference: ReferenceModel,
    dtype: str,
    pages: int,
) -> None:
    sequences = [_sample(reference, number) for number in range(_SEQUENCES)]
    sequences = [s for s in sequences if pages_needed(s, reference.spec) <= pages]
    agreements = []
    for sequence, update in zip(sequences, run(sequences), strict=True):
        agreements += _compare(reference, sequence, update, _TOLERANCES[dtype])
    if sum(agreements) < _MIN_AGREEMENT * len(agreements):
        raise EngineError(
            f"start-up check failed: only {sum(agreements)} of {len(agreements)} tokens match the "
            "reference model; try --dtype float32 or --backend torch"
        )


def _sample(reference: ReferenceModel, number: int) -> Sequence:
    rng, spec = random.Random(number), reference.spec
    special = spec.special_tokens

    def tokens(stack: Stack) -> list[int]:
        length = min(number % _MAX_LENGTH + 1, stack.max_positions // 2)
        ordinary = sorted(set(range(stack.vocab_size)) - set(vars(special).values()))
        return rng.choices(ordinary, k=length)

    length = min(3, spec.decoder.max_positions // 2)
    return Sequence(
        id=number,
        source_ids=[] if spec.encoder is None else [*tokens(spec.encoder), special.end],
        prompt_ids=tokens(spec.decoder) if spec.encoder is None else [],
        threshold=_THRESHOLDS[number % len(_THRESHOLDS)],
        max_tokens=length,
        min_tokens=length,
    )


@torch.no_grad()
def _compare(
    reference: ReferenceModel, sequence: Sequence, update: Update, tolerance: float
) -> list[bool]:
    """For each token: did it run the same steps, and is it the likeliest, at the same value?"""
    ids, start = update.output.ids, len(sequence.prompt_ids)
    if update.error or not all(0 <= i < reference.spec.decoder.vocab_size for i in ids):
        raise EngineError(f"start-up check failed: {update.error or 'an id is out of range'}")
    source = torch.tensor([sequence.source_ids]) if sequence.source_ids else None
    special = reference.spec.special_tokens
    inputs = torch.tensor([[special.start, *sequence.prompt_ids, *ids[:-1]]])
    decoded = reference(source, inputs, sequence.threshold).decoder
    log_probs = reference.logits(decoded.states[start:]).log_softmax(dim=1)
    expected = log_probs[list(range(len(ids))), ids]
    likeliest = log_probs.index_fill(1, torch.tensor([special.pad, special.end]), -torch.inf).amax(
        dim=1
    )
    close = (expected - torch.tensor(update.output.logprobs)).abs() <= tolerance
    same_steps = decoded.steps[start:] == torch.tensor(update.output.steps)
    agreements: list[bool] = (close & same_steps & (expected >= likeliest - tolerance)).tolist()
    return agreements
