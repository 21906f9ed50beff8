"""An encoder or decoder: its layers, applied to each token in loops until it halts."""

import math
from collections import OrderedDict
from dataclasses import dataclass, replace
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from sut_kernels.positions import bias_by_distance, position_table, rotary_table
from sut_kernels.spec import BucketBias, Mixture, ModelSpec, StackName
from sut_runtime.model.attention import Context, Keys
from sut_runtime.model.block import Block
from sut_runtime.model.experts import Scorer, make_norm
from sut_runtime.model.fused import FusedBlock, can_fuse, normalised, scores


@dataclass(frozen=True)
class StepRecord:
    """What one step did to the tokens that ran it. The training losses are computed from it."""

    tokens: Tensor  # [live] indices into StackOutput.states
    state: Tensor  # [live, width] the block's output, before it is mixed with earlier steps'
    router_log_probs: list[Tensor]  # [live, experts] for each sublayer
    halt_logit: Tensor | None  # [live]; None at the last step, and without a gate
    log_remaining: Tensor  # [live] the log of the probability of not having halted yet
    onward: Tensor | None = None  # [live] under a soft threshold, the share of the next step taken


@dataclass(frozen=True)
class StackOutput:
    """Results for the real tokens of a padded batch, in row-major order."""

    mask: Tensor  # [batch, length] bool; False on padding
    states: Tensor  # [tokens, width]
    steps: Tensor  # [tokens] int64
    records: list[StepRecord]


class Stack(nn.Module):
    positions: Tensor | None
    rope: Tensor | None

    def __init__(self, model: ModelSpec, name: StackName, dropout: float, fused: bool) -> None:
        super().__init__()
        self.spec = spec = model.stacks[name]
        self.causal = name == "decoder"
        self.register_buffer("positions", position_table(spec), persistent=False)
        self.register_buffer("rope", rotary_table(spec), persistent=False)
        self.dropout = nn.Dropout(dropout)
        source_width = (model.encoder or spec).width
        self.fused = fused and can_fuse(spec)
        block = FusedBlock if self.fused else Block
        self.layers = nn.ModuleList(block(spec, source_width, dropout) for _ in range(spec.layers))
        attention, halting = spec.block.self_attention, spec.halting
        self.position_bias = None
        if isinstance(attention.positions, BucketBias):
            size = (attention.positions.buckets, attention.heads)
            self.position_bias = nn.Parameter(torch.zeros(size))
        self.gate: nn.Module | None = None
        has_gate_norm = spec.exits or spec.exits_layers
        if isinstance(halting, Mixture):
            self.gate = Scorer(spec.width, halting.gate_width, 2, functional.gelu)
            has_gate_norm = halting.gate_norm
        elif spec.exits:
            self.gate = _linear_gate(spec.width)
        gated_layers = range(spec.layers - 1 if spec.exits_layers else 0)
        self.gates = nn.ModuleList(_linear_gate(spec.width) for _ in gated_layers)
        self.gate_norm = make_norm(spec) if has_gate_norm else nn.Identity()
        self.final_norm = make_norm(spec) if spec.final_norm else nn.Identity()

    def forward(
        self,
        embedded: Tensor,  # [tokens, width]
        mask: Tensor,  # [batch, length] bool; padding is on the right
        thresholds: Tensor,  # [batch] float64
        max_steps: int | None,
        source: StackOutput | None = None,
        softness: float = 0.0,
        prompt_length: int = 0,
    ) -> StackOutput:
        """In training, `softness` lets a token near its threshold take a fraction of a step."""
        sentence, position = mask.nonzero(as_tuple=True)
        places = sentence * mask.shape[1] + position
        log_floor = torch.log1p(-thresholds).float()[sentence]
        if self.spec.exits:
            log_floor = log_floor.masked_fill(position < prompt_length, -math.inf)
        rope = None if self.rope is None else self.rope[: mask.shape[1]]
        own_keys = Keys(mask, mask.shape[1], self.causal)
        score_bias = self._score_bias(mask.shape[1])
        blocks = cast(list[Block], list(self.layers))
        crosses: list[Context | None] = [None] * len(blocks)
        if source is not None:
            keys = Keys(source.mask, mask.shape[1], causal=False)
            crosses = [Context(b.cross_attention_entries(source.states), keys) for b in blocks]

        raw = embedded * self.spec.embedding_scale
        if self.positions is not None:
            raw = raw + self.positions[position]
        raw = mixture = self.dropout(raw)
        limit = self.spec.loop_limit(max_steps)
        if self.spec.exits_layers:
            context = Context(raw, own_keys, score_bias)  # each layer replaces the keys and values
            return self._run_with_layer_exits(raw, mask, log_floor, limit, context, crosses)
        states, settled = torch.zeros_like(raw), torch.zeros_like(raw)
        live = torch.arange(len(raw), device=raw.device)
        steps, log_remaining = torch.zeros_like(live), raw.new_zeros(len(raw))
        caches = [raw] * len(blocks)  # the first loop replaces every row
        changed, onward = live, None
        records = []
        for loop in range(1, limit + 1):
            routers = []
            for layer, (block, cross) in enumerate(zip(blocks, crosses, strict=True)):
                # A token that has just halted writes one more entry, for deeper tokens to read.
                from_mixture = layer == 0 and not self.spec.exits
                projected = block.self_attention_entries(mixture if from_mixture else raw)
                written = changed if from_mixture else live
                caches[layer] = _with_rows(caches[layer], written, projected.to(raw.dtype))
                context = Context(caches[layer], own_keys, score_bias, rope)
                raw, log_probs = block(raw, places[live], context, cross)
                routers += log_probs
            remaining, mixes = log_remaining.exp()[:, None], isinstance(self.spec.halting, Mixture)
            mixture = torch.addcmul(settled, remaining, raw) if mixes else raw
            if onward is not None:
                mixture = states.index_select(0, live).lerp(mixture, onward[:, None])
            states, changed = _with_rows(states, live, mixture), live
            steps[live] = loop * self.spec.steps_per_loop
            if self.gate is None or loop == limit:
                records.append(StepRecord(live, raw, routers, None, log_remaining))
                continue

            if mixes:
                go, halt = self._gate_scores(raw).unbind(dim=1)
                halt_logit = halt - go
                settled = torch.addcmul(settled, remaining * halt_logit.sigmoid()[:, None], raw)
            else:
                raw = self.gate_norm(raw)
                halt_logit = self.gate(raw)[:, 0]
            log_remaining = log_remaining + functional.logsigmoid(-halt_logit)
            if softness:
                onward = _onward_share(log_remaining, thresholds[sentence[live]], softness)
            records.append(StepRecord(live, raw, routers, halt_logit, log_remaining, onward))
            stops = log_remaining < log_floor[live] if onward is None else onward == 0
            going = (~stops).nonzero().flatten()
            if len(going) == 0:
                break
            if len(going) == len(live):
                continue
            live, raw, settled, log_remaining = (
                x.index_select(0, going) for x in (live, raw, settled, log_remaining)
            )
            onward = None if onward is None else onward.index_select(0, going)
        return StackOutput(mask, self.final_norm(states), steps, records)

    def _gate_scores(self, raw: Tensor) -> Tensor:
        assert isinstance(self.gate, Scorer)
        if self.fused:
            return scores(self.gate, normalised(self.gate_norm, raw))
        return cast(Tensor, self.gate(self.gate_norm(raw)))

    def _run_with_layer_exits(
        self,
        states: Tensor,
        mask: Tensor,
        log_floor: Tensor,
        limit: int,
        context: Context,
        crosses: list[Context | None],
    ) -> StackOutput:
        """Runs the layers once. A token that has exited keeps its state, and is still attended."""
        places = context.keys.places
        live = torch.arange(len(states), device=states.device)
        steps, log_remaining, records = torch.zeros_like(live), states.new_zeros(len(live)), []
        for layer, block in enumerate(cast(list[Block], list(self.layers))):
            cache = block.self_attention_entries(states)
            context, inputs = replace(context, keys_values=cache), states.index_select(0, live)
            raw, routers = block(inputs, places[live], context, crosses[layer])
            states, steps[live] = states.index_copy(0, live, raw), layer + 1
            if layer + 1 == limit:
                records.append(StepRecord(live, raw, routers, None, log_remaining))
                break
            halt_logit = self.gates[layer](self.gate_norm(raw))[:, 0].float()
            log_remaining = log_remaining + functional.logsigmoid(-halt_logit)
            records.append(StepRecord(live, raw, routers, halt_logit, log_remaining))
            going = ~(log_remaining < log_floor[live])
            live, log_remaining = live[going], log_remaining[going]
            if len(live) == 0:
                break
        return StackOutput(mask, self.final_norm(states), steps, records)

    def _score_bias(self, length: int) -> Tensor | None:
        if self.position_bias is None:
            return None
        by_distance = bias_by_distance(self.spec, self.position_bias, causal=self.causal)
        index = torch.arange(length, device=by_distance.device)
        return by_distance[:, index - index[:, None] + self.spec.max_positions - 1]


def _linear_gate(width: int) -> nn.Module:
    return nn.Sequential(OrderedDict(scores=nn.Linear(width, 1)))


def _with_rows(whole: Tensor, rows: Tensor, values: Tensor) -> Tensor:
    """Returns `whole` with some rows replaced. `rows` rises, so a full list needs no copy."""
    return values if len(rows) == len(whole) else whole.index_copy(0, rows, values)


def _onward_share(log_remaining: Tensor, thresholds: Tensor, softness: float) -> Tensor:
    """The share of the next step to take. It falls from 1 to 0 over `softness` in log-odds."""
    given_away = -torch.expm1(log_remaining.clamp(max=-1e-6))
    margin = thresholds.logit().float() + log_remaining - given_away.log()
    return (0.5 + margin / softness).clamp(0, 1)
