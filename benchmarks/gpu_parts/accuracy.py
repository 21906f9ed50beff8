"""Checks against the reference model. A check that fails flags a timing, and does not cancel it."""

import traceback
from collections.abc import Callable

import torch
from torch import Tensor

from benchmarks.gpu_parts.cases import Row
from benchmarks.gpu_parts.timing import DEVICE
from sut_kernels.spec import ModelSpec
from sut_runtime.engine.messages import GREEDY, Sequence, Update
from sut_runtime.model.reference import ReferenceModel

_TOLERANCE = 0.2  # in nats, which is several times what bfloat16's rounding costs these shapes
_JUDGED_SEQUENCES = 3


def checked(check: Callable[..., Row | None], *arguments: object) -> Row:
    """Gives the check's own row, or the traceback of whatever it raises."""
    try:
        return check(*arguments) or {"accurate": True}
    except Exception:
        return {"accurate": False, "traceback": traceback.format_exc()}


def reference_of(spec: ModelSpec, weights: dict[str, Tensor]) -> ReferenceModel:
    """Builds the float32 reference on the device. On a CPU it shares the weights' memory."""
    with DEVICE:
        model = ReferenceModel(spec)
    model.load_state_dict(weights, assign=True)
    return model.to(DEVICE).eval()


@torch.no_grad()
def expected_log_probs(reference: ReferenceModel, sequence: Sequence, ids: list[int]) -> Tensor:
    """Gives the distribution from which each of `ids` was chosen: [len(ids), vocabulary]."""
    start, known = len(sequence.prompt_ids), sequence.known_ids(reference.spec.special_tokens.start)
    source = torch.tensor([sequence.source_ids], device=DEVICE) if sequence.source_ids else None
    inputs = torch.tensor([[*known, *ids[:-1]]], device=DEVICE)
    states = reference(source, inputs, sequence.threshold, prompt_length=start).decoder.states
    return reference.logits(states[start:]).log_softmax(dim=1).cpu()


def judge(reference: ReferenceModel, sequences: list[Sequence], updates: list[Update]) -> Row:
    """Compares a few of the outputs with the reference, token by token.

    A token's error is that of its log-probability, or under greedy search how far it is behind the
    best token, if that is more. Every token of a dense model must be within the tolerance. Where
    there are routers only three quarters must, since rounding can tip a token to another expert.
    """
    pairs, special = list(zip(sequences, updates, strict=True)), reference.spec.special_tokens
    for sequence, update in pairs:
        if update.error or len(update.output.ids) != sequence.max_tokens:
            raise AssertionError(update.error or "an output was cut short")
    banned = torch.tensor([token for token in (*special.ends, special.pad) if token is not None])
    errors = []
    for sequence, update in pairs[:: max(1, (len(pairs) - 1) // (_JUDGED_SEQUENCES - 1))]:
        log_probs = expected_log_probs(reference, sequence, update.output.ids)
        expected = log_probs.gather(1, torch.tensor(update.output.ids)[:, None])[:, 0]
        error = (expected - torch.tensor(update.output.logprobs)).abs()
        if sequence.search == GREEDY:
            error = error.maximum(log_probs.index_fill(1, banned, -torch.inf).amax(1) - expected)
        errors.append(error)
    quartile, worst = torch.cat(errors).quantile(torch.tensor([0.75, 1.0])).tolist()
    bounded = quartile if reference.spec.decoder.block.routers else worst
    return {"accurate": bounded <= _TOLERANCE, "p75_error": quartile, "worst_error": worst}
