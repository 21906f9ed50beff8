"""Counts a token's multiply-accumulates (MACs) from the steps that it ran. See docs/model.md."""

import functools
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from sut_kernels.preview import vocabulary_macs
from sut_kernels.spec import Attention, FeedForward, Mixture, ModelSpec, Relative, Stack


class MacCounter:
    """Counts the MACs of one sequence, given its source's length and its cap on steps.

    Each token takes that many `shortlists` if the vocabulary has a preview. With 0 it takes all.
    """

    def __init__(
        self, spec: ModelSpec, source_length: int, max_steps: int | None, shortlists: int = 0
    ) -> None:
        self._spec, self._source_length, self._max_steps = spec, source_length, max_steps
        self._shortlists = shortlists

    def source(self, steps: list[int]) -> int:
        """Counts source tokens that ran these steps, with their cross-attention keys and values."""
        encoder, decoder = self._spec.encoder, self._spec.decoder
        assert encoder is not None
        cross_keys = decoder.layers * 2 * encoder.width * decoder.block.self_attention.width
        keys = {n: (steps.count(n), steps.count(n) * self._source_length) for n in set(steps)}
        return self._stack(encoder, keys, cross_keys)

    def decoder(self, positions: Iterable[tuple[int, int]], *, logits: bool) -> int:
        """Counts decoder tokens, each given as (its position from 0, the steps that it ran)."""
        by_steps = defaultdict(list)
        for position, steps in positions:
            by_steps[steps].append(position)
        return self._decoder(by_steps, logits)

    def at_full_depth(self, positions: Sequence[int], *, logits: bool) -> int:
        """Counts the decoder tokens at these positions, as if each had run every step."""
        return self._decoder({self._spec.decoder.steps: positions}, logits)

    def _decoder(self, by_steps: Mapping[int, Sequence[int]], logits: bool) -> int:
        keys = {steps: (len(at), len(at) + sum(at)) for steps, at in by_steps.items()}
        vocabulary = vocabulary_macs(self._spec, self._shortlists) if logits else 0
        return self._stack(self._spec.decoder, keys, vocabulary)

    def _stack(self, stack: Stack, by_steps: dict[int, tuple[int, int]], per_token: int) -> int:
        """`by_steps` maps a depth to (the tokens that ran it, the total of keys that they read)."""
        total = 0
        for steps, (tokens, keys) in by_steps.items():
            fixed, per_source_key, per_key = _token_costs(stack, steps, self._max_steps)
            total += tokens * (fixed + per_token + self._source_length * per_source_key)
            total += keys * per_key
        return total


def rough_macs(spec: ModelSpec, inputs: int, outputs: int, sequences: int) -> int:
    """Estimates the MACs of these totals of tokens, at full depth, in equally long sequences."""
    length, depth = inputs // sequences, spec.decoder.steps
    if spec.encoder is not None:
        counter, start = MacCounter(spec, length, None), 0
        per_input = counter.source([spec.encoder.steps])
    else:
        counter, start = MacCounter(spec, 0, None), length
        per_input = counter.decoder([(length // 2, depth)], logits=False)
    middle = start + outputs // sequences // 2
    return inputs * per_input + outputs * counter.decoder([(middle, depth)], logits=True)


class _TokenCosts(NamedTuple):
    fixed: int  # its projections, routers and gates, and the entries that it writes
    per_source_key: int
    per_key: int


@functools.lru_cache(1024)
def _token_costs(stack: Stack, steps: int, max_steps: int | None) -> _TokenCosts:
    """Those of one token that ran so many steps."""
    block, limit, loops = stack.block, stack.loop_limit(max_steps), steps // stack.steps_per_loop
    layers = loops * (stack.layers * stack.loops // stack.stops)
    # A token that halts early writes entries that deeper tokens go on reading.
    entries = limit if stack.exits_layers else layers + (loops < limit and not stack.exits)
    fixed = layers * sum(_projections(stack.width, part) for part in block.sublayers.values())
    fixed += entries * stack.width * block.self_attention.projected_width
    fixed += min(loops, limit - 1) * _gate(stack)
    per_source_key = _per_key(block.cross_attention) if block.cross_attention else 0
    return _TokenCosts(fixed, layers * per_source_key, layers * _per_key(block.self_attention))


def _gate(stack: Stack) -> int:
    if isinstance(stack.halting, Mixture):
        return (stack.width + 2) * stack.halting.gate_width
    return stack.width if stack.halting else 0


def _projections(width: int, part: Attention | FeedForward) -> int:
    """Counts one sublayer's matrices and router, except the projection of keys and values."""
    matrices = 2 + part.gated if isinstance(part, FeedForward) else 1 + part.projects_values
    macs, routing = matrices * width * part.width, part.routing
    if routing is None:
        return macs
    hidden = routing.router_width
    router = (width + routing.experts) * hidden if hidden else width * routing.experts
    return router + routing.top_k * macs


def _per_key(part: Attention) -> int:
    products = 3 if isinstance(part.positions, Relative) else 2
    return products * part.width * (part.routing.top_k if part.routing else 1)
