"""Random models, engines over them, and the reference's word on what an engine returned."""

import math

import pytest
import torch

from sut_kernels.shapes import END_ID, PAD_ID, ModelShape, StackShape
from sut_runtime.engine.engine import Engine
from sut_runtime.engine.messages import Sampling, Sequence
from sut_runtime.engine.options import EngineOptions
from sut_runtime.engine.search import draw_uniforms
from sut_runtime.model.reference import ReferenceModel

SMALL_STACK = {
    "vocab_size": 53,
    "max_positions": 96,
    "width": 48,
    "steps": 4,
    "heads": 2,
    "head_width": 12,
    "attention_experts": 5,
    "attention_top_k": 3,
    "ff_experts": 3,
    "ff_top_k": 2,
    "ff_width": 40,
    "router_width": 20,
    "gate_width": 10,
}


def small_shape(*, translator=True, **changes):
    stack = StackShape(**SMALL_STACK | changes)
    return ModelShape(encoder=stack if translator else None, decoder=stack)


def random_reference(shape, seed=0):
    """Every tensor matters: none is left at the zeros or ones that would hide a fault."""
    torch.manual_seed(seed)
    model = ReferenceModel(shape).eval().requires_grad_(False)
    for name, parameter in model.named_parameters():
        if parameter.ndim == 1 or name.endswith(("bias", "relative")):
            parameter += 0.2 * torch.randn_like(parameter)
        elif ".scores." in name:
            parameter *= 4
    return model


def make_engine(reference, backend, dtype="float32", **options):
    """Its scratch starts as NaN, so reading anything unwritten spoils the result."""
    device = "auto" if backend == "triton" else "cpu"
    defaults = {"max_batch": 20, "cache_tokens": 2048, "input_budget": 32, "device": device}
    defaults |= {"cuda_graphs": False, "threads": 2 if backend == "native" else 1}
    options = EngineOptions(backend=backend, dtype=dtype, **defaults | options)
    engine = Engine(reference.shape, reference.state_dict().__getitem__, options)
    for stack in engine.buffers.state.stacks.values():
        for buffer in (stack.cache.entries, stack.rows.raw, stack.rows.settled, stack.rows.mixture):
            buffer.fill_(math.nan)
    return engine


def random_sequence(shape, rng, sequence_id, *, longest=12, **fields):
    def ids(stack, shortest):
        return [rng.randrange(3, stack.vocab_size) for _ in range(rng.randint(shortest, longest))]

    defaults = {
        "source_ids": [] if shape.encoder is None else [*ids(shape.encoder, 0), END_ID],
        "prompt_ids": ids(shape.decoder, 0) if shape.encoder is None else [],
        "threshold": rng.choice([0.0, 0.3, 0.6, 0.9, 0.999, 1.0]),
        "max_steps": rng.choice([None, None, None, 1, 2, 9]),
        "max_tokens": rng.randint(1, longest),
        "min_tokens": rng.choice([0, 2]),
        "search": Sampling(rng.choice([0.0, 1.5]), seed=rng.randrange(1000)),
    }
    return Sequence(id=sequence_id, **defaults | fields)


def reference_run(reference, sequence, output_ids):
    """Input steps, output steps and [outputs, vocab_size] log-probabilities, teacher-forced."""
    source = torch.tensor([sequence.source_ids]) if sequence.source_ids else None
    inputs = torch.tensor([[END_ID, *sequence.prompt_ids, *output_ids[:-1]]])
    with torch.no_grad():
        result = reference(source, inputs, sequence.threshold, sequence.max_steps)
        start, steps = len(sequence.prompt_ids), result.decoder.steps.tolist()
        log_probs = reference.logits(result.decoder.states[start:]).log_softmax(dim=1)
    input_steps = steps[:start] if source is None else result.encoder.steps.tolist()
    return input_steps, steps[start:], log_probs


def assert_matches_reference(reference, sequence, update, tolerance=2e-4):
    output = update.output
    assert update.error is None
    input_steps, steps, log_probs = reference_run(reference, sequence, output.ids)
    assert (update.input_steps, output.steps) == (input_steps, steps)
    expected = [log_probs[i, token].item() for i, token in enumerate(output.ids)]
    assert output.logprobs == pytest.approx(expected, abs=tolerance)
    if not isinstance(sequence.search, Sampling):
        return
    assert END_ID not in output.ids[:-1]
    assert output.ids[-1] == END_ID or len(output.ids) == sequence.max_tokens
    log_probs[:, PAD_ID] = -math.inf
    log_probs[: max(sequence.min_tokens - 1, 0), END_ID] = -math.inf
    if sequence.search.plain:
        _assert_chosen_by_the_rule(log_probs.double(), output.ids, sequence, tolerance)


def _assert_chosen_by_the_rule(allowed, ids, sequence, tolerance):
    temperature = sequence.search.temperature
    uniforms = draw_uniforms(sequence.search, sequence.max_tokens)
    for row, token, uniform in zip(allowed, ids, uniforms, strict=False):
        if temperature == 0:
            assert row[token] >= row.max() - tolerance
        else:
            probs = (row / temperature).softmax(dim=0)
            assert probs[token] > 0
            assert (
                probs[:token].sum() - tolerance <= uniform <= probs[: token + 1].sum() + tolerance
            )
