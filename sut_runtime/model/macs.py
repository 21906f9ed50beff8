"""Counts a token's multiply-accumulates (MACs) from the steps that it ran. See docs/model.md."""

import functools
from collections import Counter, defaultdict
from collections.abc import Iterable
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

    def source(self, steps: Iterable[int]) -> int:
        """Counts source tokens that ran these steps, with their cross-attention keys and values."""
        encoder, decoder = self._spec.encoder, self._spec.decoder
        assert encoder is not None
        cross_keys = decoder.layers * 2 * encoder.width * decoder.block.self_attention.width
        keys = {n: (count, count * self._source_length) for n, count in Counter(steps).items()}
        return self._stack(encoder, keys, cross_keys)

    def decoder(self, positions: Iterable[tuple[int, int]], *, logits: bool) -> int:
        """Counts decoder tokens, each given as (its position from 0, the steps that it ran)."""
        decoder = self._spec.decoder
        by_steps = defaultdict(list)
        for position, steps in positions:
            by_steps[steps].append(position + 1)
        keys = {steps: (len(counts), sum(counts)) for steps, counts in by_steps.items()}
        vocabulary = vocabulary_macs(self._spec, self._shortlists) if logits else 0
        return self._stack(decoder, keys, vocabulary)

    def _stack(self, stack: Stack, by_steps: dict[int, tuple[int, int]], per_token: int) -> int:
        """`by_steps` maps a depth to (the tokens that ran it, the total of keys that they read)."""
        limit = stack.loop_limit(self._max_steps)
        projections, per_source_key, per_key, entry, gate = _unit_costs(stack)
        per_layer = projections + self._source_length * per_source_key
        layers = stack.layers * stack.loops // stack.stops  # between two chances to halt
        steps_per_loop, sweeps, total = stack.steps_per_loop, stack.exits_layers, 0
        for steps, (tokens, keys) in by_steps.items():
            loops = steps // steps_per_loop
            # A token that halts early writes entries that deeper tokens go on reading.
            entries = limit if sweeps else loops * layers + (loops < limit and not stack.exits)
            total += loops * layers * (tokens * per_layer + keys * per_key)
            total += tokens * (entries * entry + min(loops, limit - 1) * gate + per_token)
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


class _UnitCosts(NamedTuple):
    projections: int  # of one layer, with its routers
    per_source_key: int
    per_key: int
    entry: int  # one layer's keys and values
    gate: int


@functools.cache
def _unit_costs(stack: Stack) -> _UnitCosts:
    block = stack.block
    return _UnitCosts(
        projections=sum(_projections(stack.width, part) for part in block.sublayers.values()),
        per_source_key=_per_key(block.cross_attention) if block.cross_attention else 0,
        per_key=_per_key(block.self_attention),
        entry=stack.width * block.self_attention.projected_width,
        gate=_gate(stack),
    )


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
