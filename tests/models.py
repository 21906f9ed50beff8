"""Random models, engines over them, and the reference's word on what an engine returned."""

import dataclasses
import functools
import itertools
import math

import numpy as np
import pytest
import torch

from sut_kernels.spec import (
    Attention,
    Block,
    BucketBias,
    Exit,
    FeedForward,
    LayerExit,
    Mixture,
    ModelSpec,
    Norm,
    Relative,
    Rotary,
    Sinusoids,
    SpecialTokens,
    Stack,
    TopK,
)
from sut_runtime.engine.admission import draw_uniforms
from sut_runtime.engine.engine import Engine
from sut_runtime.engine.messages import Output, Sampling, Sequence
from sut_runtime.engine.options import EngineOptions
from sut_runtime.engine.policy import gpu_policy
from sut_runtime.model.reference import ReferenceModel
from tests.runtime.grammars import RandomMatcher

END_ID, PAD_ID = 2, 1  # in `small_spec`, as in every SUT


def small_spec(
    *,
    translator=True,
    vocab_size=53,
    max_positions=96,
    width=48,
    steps=4,
    heads=2,
    head_width=12,
    attention_experts=5,
    attention_top_k=3,
    ff_experts=3,
    ff_top_k=2,
    ff_width=40,
    router_width=20,
    gate_width=10,
    pre_norm=False,
    final_norm=False,
):
    """A SUT."""
    attention = Attention(
        heads=heads,
        head_width=head_width,
        scale=head_width**-0.5,
        positions=Relative(),
        routing=TopK(experts=attention_experts, top_k=attention_top_k, router_width=router_width),
    )
    routing = TopK(experts=ff_experts, top_k=ff_top_k, router_width=router_width)
    stack = Stack(
        vocab_size=vocab_size,
        max_positions=max_positions,
        width=width,
        block=Block(
            norm=Norm(kind="layer", epsilon=1e-5, placement="pre" if pre_norm else "post"),
            self_attention=attention,
            feed_forward=FeedForward(width=ff_width, activation="gelu", bias=True, routing=routing),
        ),
        loops=steps,
        embedding_scale=width**0.5,
        positions=Sinusoids(first_position=2, endpoint=True),
        final_norm=final_norm,
        halting=Mixture(gate_width=gate_width) if gate_width else None,
    )
    return ModelSpec(
        encoder=stack if translator else None,
        decoder=with_cross_attention(stack) if translator else stack,
        special_tokens=SpecialTokens(start=END_ID, end=END_ID, pad=PAD_ID),
    )


def layered_spec(*, width=48, head_width=12, ff_width=40, vocab_size=53):
    """Unshared layers: an encoder like Marian's, and a decoder like Flan-T5's."""
    sizes = {"vocab_size": vocab_size, "max_positions": 96, "width": width}
    encoder = Block(
        norm=Norm(kind="layer", epsilon=1e-5, placement="post"),
        self_attention=Attention(heads=3, head_width=head_width, scale=0.3, bias=True),
        feed_forward=FeedForward(width=ff_width, activation="swish", bias=True),
    )
    bias = BucketBias(buckets=8, max_distance=20)
    decoder = Block(
        norm=Norm(kind="rms", epsilon=1e-6, placement="pre"),
        self_attention=Attention(heads=2, head_width=head_width, scale=1.0, positions=bias),
        feed_forward=FeedForward(width=ff_width, activation="gelu_tanh", gated=True),
    )
    positions = Sinusoids(first_position=0, endpoint=False)
    return ModelSpec(
        encoder=Stack(**sizes, block=encoder, layers=2, embedding_scale=7.0, positions=positions),
        decoder=with_cross_attention(Stack(**sizes, block=decoder, layers=3, final_norm=True)),
        special_tokens=SpecialTokens(start=0, end=9, pad=0),
        logit_bias=True,
    )


def depth_adaptive_spec():
    spec = layered_spec()
    return dataclasses.replace(spec, decoder=dataclasses.replace(spec.decoder, halting=LayerExit()))


def simplified_spec(layers=2):
    attention = Attention(
        heads=4,
        head_width=12,
        scale=0.3,
        positions=Relative(3),
        projects_values=False,
        shaped=True,
        skip=False,
    )
    block = Block(
        norm=Norm(kind="layer", epsilon=1e-5, placement="pre"),
        self_attention=attention,
        feed_forward=FeedForward(width=40, activation="gelu", bias=True, gain=True),
        parallel=True,
    )
    spec = small_spec(translator=False, steps=1, gate_width=0)
    decoder = dataclasses.replace(spec.decoder, block=block, layers=layers)
    return dataclasses.replace(spec, decoder=decoder)


def rotary_spec(
    *, exits=False, max_positions=96, head_width=12, layers=2, ff_width=40, routing=None
):
    """A language model like Qwen3, or with `exits` like Ouro."""
    attention = Attention(
        heads=2 if exits else 6,
        head_width=head_width,
        scale=head_width**-0.5,
        positions=Rotary(frequencies=tuple(0.6**i for i in range(head_width // 2))),
        group=1 if exits else 3,
        head_norm=not exits,
        bias=not exits,
    )
    block = Block(
        norm=Norm(kind="rms", epsilon=1e-6, placement="sandwich" if exits else "pre"),
        self_attention=attention,
        feed_forward=FeedForward(width=ff_width, activation="swish", gated=True, routing=routing),
    )
    stack = Stack(
        vocab_size=53,
        max_positions=max_positions,
        width=48,
        block=block,
        layers=layers,
        loops=3 if exits else 1,
        final_norm=True,
        halting=Exit() if exits else None,
    )
    special = SpecialTokens(start=1, end=2, pad=None, other_ends=(7,))
    return ModelSpec(encoder=None, decoder=stack, special_tokens=special, w8a16=True)


def dense_language_model(vocab_size=53):
    """About the least that Triton's interpreter can be asked to run."""
    spec = small_spec(
        translator=False, vocab_size=vocab_size, width=16, steps=1, heads=1, gate_width=0
    )
    block = spec.decoder.block
    dense = {k: dataclasses.replace(part, routing=None) for k, part in block.sublayers.items()}
    decoder = dataclasses.replace(spec.decoder, block=dataclasses.replace(block, **dense))
    return dataclasses.replace(spec, decoder=decoder, logit_bias=True)


def with_cross_attention(stack):
    cross = dataclasses.replace(stack.block.self_attention, positions=None)
    return dataclasses.replace(stack, block=dataclasses.replace(stack.block, cross_attention=cross))


def ordinary_ids(spec, stack, rng, count):
    special = spec.special_tokens.ids
    return rng.choices([i for i in range(stack.vocab_size) if i not in special], k=count)


def random_reference(spec, seed=0):
    """Every tensor matters: none is left at the zeros or ones that would hide a fault."""
    torch.manual_seed(seed)
    model = ReferenceModel(spec).eval().requires_grad_(False)
    for name, parameter in model.named_parameters():
        if (
            parameter.ndim == 1
            or name.endswith(("bias", "relative", "shaping"))
            or not parameter.any()
        ):
            parameter += 0.2 * torch.randn_like(parameter)
        elif ".scores." in name:
            parameter *= 4
    return model


def make_engine(
    reference, backend, dtype="float32", *, separate=False, policy=None, draft=None, **options
):
    """Its scratch starts as NaN, so reading anything unwritten spoils the result.

    If `separate`, it has a GPU's policy: the host and the backend see only what is copied to them,
    an iteration has several ticks, and the host reads each one after it has launched the next.
    """
    matchers = options.pop("compile_grammar", functools.partial(RandomMatcher, reference.spec))
    device = "auto" if backend == "triton" else "cpu"
    defaults = {"max_batch": 20, "cache_tokens": 2048, "input_budget": 32, "device": device}
    defaults |= {"cuda_graphs": False, "threads": 2 if backend == "native" else 1}
    options = EngineOptions(backend=backend, dtype=dtype, **defaults | options)
    policy = gpu_policy(reference.spec, options) if separate else policy
    engine = Engine(
        reference.spec,
        reference.state_dict().__getitem__,
        options,
        policy=policy,
        draft=draft and (draft.spec, draft.state_dict().__getitem__),
        compile_grammar=matchers,
    )
    for stack in engine.buffers.state.stacks.values():
        for buffer in (stack.cache.entries, stack.rows.raw, stack.rows.settled, stack.rows.mixture):
            buffer.fill_(math.nan if buffer.is_floating_point() else -1)  # a block's scale is NaN
    return engine


def enter_rows(engine, tokens, last_position):
    """A one-token sequence for each of the decoder's first rows, past the scheduler."""
    buffers, sequence = engine.buffers, Sequence(id=0, max_tokens=2)
    for row, token in enumerate(tokens):
        buffers.decoder.kv_slots.write(row, 0, np.array([2 * row, 2 * row + 1]))
        fields = buffers.decoder.row(sequence, row, token, 0, last_position)
        buffers.decoder.rows.write([row], np.array(fields))
    searches = buffers.state.searches
    for plain in (searches.temperature, searches.top_p, searches.repetition_penalty):
        plain.fill_(1)
    buffers.begin_iteration()


def drain(engine, earlier=()):
    """Each sequence's updates merged into one, in the order in which they finished."""
    updates, merged, finished = list(earlier), {}, []
    while engine.scheduler.busy:
        updates += engine.step()
    for update in updates:
        whole = merged.setdefault(update.sequence_id, dataclasses.replace(update, output=Output()))
        whole.output.extend(update.output)
        finished += [whole] if update.finished else []
    return finished


def random_sequence(spec, rng, sequence_id, *, longest=12, **fields):
    def ids(stack, shortest):
        return ordinary_ids(spec, stack, rng, rng.randint(shortest, longest))

    defaults = {
        "source_ids": []
        if spec.encoder is None
        else [*ids(spec.encoder, 0), spec.special_tokens.end],
        "prompt_ids": ids(spec.decoder, 0)[: rng.choice([0, 1]) if spec.encoder else None],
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
    inputs = torch.tensor(
        [sequence.known_ids(reference.spec.special_tokens.start) + output_ids[:-1]]
    )
    start = len(sequence.prompt_ids)
    with torch.no_grad():
        result = reference(
            source, inputs, sequence.threshold, sequence.max_steps, prompt_length=start
        )
        steps = result.decoder.steps.tolist()
        log_probs = reference.logits(result.decoder.states[start:]).log_softmax(dim=1)
    input_steps = ([] if source is None else result.encoder.steps.tolist()) + steps[:start]
    return input_steps, steps[start:], log_probs


def assert_traces_match_reference(reference, sequence, update):
    source = torch.tensor([sequence.source_ids]) if sequence.source_ids else None
    inputs = sequence.known_ids(reference.spec.special_tokens.start) + update.output.ids[:-1]
    budget = sequence.threshold, sequence.max_steps
    with torch.no_grad():
        result = reference(
            source, torch.tensor([inputs]), *budget, prompt_length=len(sequence.prompt_ids)
        )
    expected = []
    for name, stack in reference.spec.stacks.items():
        output, parts = getattr(result, name), list(stack.block.sublayers.values())
        traces = [([], []) for _ in output.steps]
        for record in output.records:
            for at, token in enumerate(record.tokens.tolist()):
                halts, experts = traces[token]
                halts += [] if record.halt_logit is None else [record.halt_logit[at].sigmoid()]
                routed = zip(itertools.cycle(parts), record.router_log_probs, strict=False)
                experts += [(s[at], part.routing.top_k) for part, s in routed if part.routing]
        expected += traces
    found, steps = (
        update.input_traces + update.output.traces,
        update.input_steps + update.output.steps,
    )
    for trace, count, (halts, experts) in zip(found, steps, expected, strict=True):
        assert trace.halts == pytest.approx(list(map(float, halts)), abs=2e-4)
        assert len(trace.experts) == count
        for choices, (scores, top_k) in zip(itertools.chain(*trace.experts), experts, strict=True):
            best = scores.topk(top_k).values.tolist()  # Two that are tied may come in either order.
            assert scores[choices].tolist() == pytest.approx(best, abs=1e-5)
            assert len(set(choices)) == top_k


def assert_matches_reference(reference, sequence, update, tolerance=2e-4):
    output = update.output
    assert update.error is None
    if sequence.trace:
        assert_traces_match_reference(reference, sequence, update)
    input_steps, steps, log_probs = reference_run(reference, sequence, output.ids)
    assert (update.input_steps, output.steps) == (input_steps, steps)
    expected = [log_probs[i, token].item() for i, token in enumerate(output.ids)]
    assert output.logprobs == pytest.approx(expected, abs=tolerance)
    if not isinstance(sequence.search, Sampling):
        return
    special = reference.spec.special_tokens
    assert set(special.ends).isdisjoint(output.ids[:-1])
    assert output.ids[-1] in special.ends or len(output.ids) == sequence.max_tokens
    log_probs[:, [] if special.pad is None else [special.pad]] = -math.inf
    log_probs[: max(sequence.min_tokens - 1, 0), list(special.ends)] = -math.inf
    if sequence.search == Sampling(sequence.search.temperature, sequence.search.seed):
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
