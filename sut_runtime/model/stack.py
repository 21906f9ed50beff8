"""An encoder or decoder: one block, applied to each token until it halts."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from sut_kernels.positions import position_table
from sut_kernels.shapes import ModelShape, StackName
from sut_runtime.model.attention import Attention, Context
from sut_runtime.model.experts import FeedForward, Scorer
from sut_runtime.model.rows import by_rows


@dataclass(frozen=True)
class StepRecord:
    """One step, over the tokens that ran it. The training losses are functions of these."""

    tokens: Tensor  # [live] indices into StackOutput.states
    state: Tensor  # [live, width] the block's output, before it is mixed with earlier steps'
    router_log_probs: list[Tensor]  # [live, experts] for each sublayer
    halt_logit: Tensor | None  # [live]; None at the last step, and without a gate
    log_remaining: Tensor  # [live] after the gate
    onward: Tensor | None = None  # [live] under a soft threshold, the share of the next step taken


@dataclass(frozen=True)
class StackOutput:
    """Results for the real tokens of a padded batch, in row-major order."""

    mask: Tensor  # [batch, length] bool; False on padding
    states: Tensor  # [tokens, width]
    steps: Tensor  # [tokens] int64
    records: list[StepRecord]


class Stack(nn.Module):
    positions: Tensor

    def __init__(self, model: ModelShape, name: StackName, dropout: float) -> None:
        super().__init__()
        self.shape = shape = model.stacks[name]
        self.causal = name == "decoder"
        self.embedding_scale = model.embedding_scale(name)
        self.register_buffer("positions", position_table(model, name), persistent=False)
        self.dropout = nn.Dropout(dropout)
        self.self_attention = Attention(shape, shape.width, relative=True)
        self.cross_attention = None
        if self.causal and model.encoder is not None:
            self.cross_attention = Attention(shape, model.encoder.width, relative=False)
        self.feed_forward = FeedForward(shape, model.activation)
        self.gate = None
        if shape.halts:
            self.gate = Scorer(shape.width, shape.gate_width, 2, functional.gelu)
        self.gate_norm = _norm_if(shape.halts and shape.gate_norm, shape.width)
        self.final_norm = _norm_if(shape.final_norm, shape.width)

    def forward(
        self,
        embedded: Tensor,  # [tokens, width]
        mask: Tensor,  # [batch, length] bool; padding is on the right
        thresholds: Tensor,  # [batch] float64
        max_steps: int | None,
        source: StackOutput | None = None,
        softness: float = 0.0,
    ) -> StackOutput:
        """With `softness`, for training, a token near its threshold takes part of a step."""
        sentence, position = mask.nonzero(as_tuple=True)
        places = sentence * mask.shape[1] + position
        log_floor = torch.log1p(-thresholds).float()[sentence]
        self_bias = _attention_bias(mask, mask.shape[1], causal=self.causal)
        cross = None if source is None else self._cross_context(source, mask.shape[1])

        raw = mixture = self.dropout(embedded * self.embedding_scale + self.positions[position])
        states, settled = torch.zeros_like(raw), torch.zeros_like(raw)
        live = torch.arange(len(raw), device=raw.device)
        steps, log_remaining = torch.zeros_like(live), raw.new_zeros(len(raw))
        keys_values = raw.new_zeros(mask.numel(), 2 * self.shape.attention_width)
        changed, onward = live, None
        records = []
        limit = self.shape.step_limit(max_steps)
        for step in range(1, limit + 1):
            # A token that stopped in the last step is projected once more, and then never again.
            projected = self._project_own(mixture).to(keys_values.dtype)
            keys_values = keys_values.index_copy(0, places[changed], projected)
            context = Context(keys_values.view(*mask.shape, -1), self_bias)
            raw, routers = self._block(raw, places[live], context, cross)
            remaining = log_remaining.exp()[:, None]
            mixture = raw if self.gate is None else torch.addcmul(settled, remaining, raw)
            if onward is not None:
                mixture = states.index_select(0, live).lerp(mixture, onward[:, None])
            states, changed = states.index_copy(0, live, mixture), live
            steps[live] = step
            if self.gate is None or step == limit:
                records.append(StepRecord(live, raw, routers, None, log_remaining))
                continue

            go, halt = self.gate(self.gate_norm(raw)).unbind(dim=1)
            halt_logit = halt - go
            settled = torch.addcmul(settled, remaining * halt_logit.sigmoid()[:, None], raw)
            log_remaining = log_remaining + functional.logsigmoid(-halt_logit)
            if softness:
                onward = _onward_share(log_remaining, thresholds[sentence[live]], softness)
            records.append(StepRecord(live, raw, routers, halt_logit, log_remaining, onward))
            stops = log_remaining < log_floor[live] if onward is None else onward == 0
            going = (~stops).nonzero().flatten()
            if len(going) == 0:
                break
            live, raw, settled, log_remaining = (
                x.index_select(0, going) for x in (live, raw, settled, log_remaining)
            )
            onward = None if onward is None else onward.index_select(0, going)
        return StackOutput(mask, self.final_norm(states), steps, records)

    def _project_own(self, mixture: Tensor) -> Tensor:
        x = self.self_attention.norm(mixture) if self.shape.pre_norm else mixture
        return by_rows(self.self_attention.key_value, x)

    def _cross_context(self, source: StackOutput, queries: int) -> Context:
        assert self.cross_attention is not None
        projected = by_rows(self.cross_attention.key_value, source.states)
        padded = projected.new_zeros(*source.mask.shape, projected.shape[1])
        padded[source.mask] = projected
        return Context(padded, _attention_bias(source.mask, queries, causal=False))

    def _block(
        self, x: Tensor, places: Tensor, own: Context, cross: Context | None
    ) -> tuple[Tensor, list[Tensor]]:
        router_log_probs = []
        for sublayer, arguments in (
            (self.self_attention, (places, own)),
            (self.cross_attention, (places, cross)),
            (self.feed_forward, ()),
        ):
            if sublayer is None:
                continue
            inner = sublayer.norm(x) if self.shape.pre_norm else x
            routing = sublayer.router.route(inner)
            router_log_probs.append(routing.log_probs)
            x = x + self.dropout(sublayer(inner, routing, *arguments))
            if not self.shape.pre_norm:
                x = sublayer.norm(x)
        return x, router_log_probs


def _onward_share(log_remaining: Tensor, thresholds: Tensor, softness: float) -> Tensor:
    """Falls from 1 to 0 across the threshold, over `softness` in log-odds."""
    given_away = -torch.expm1(log_remaining.clamp(max=-1e-6))
    margin = thresholds.logit().float() + log_remaining - given_away.log()
    return (0.5 + margin / softness).clamp(0, 1)


def _norm_if(wanted: bool, width: int) -> nn.Module:
    return nn.LayerNorm(width) if wanted else nn.Identity()


def _attention_bias(key_mask: Tensor, queries: int, *, causal: bool) -> Tensor:
    visible = key_mask[:, None].expand(-1, queries, -1)
    return torch.where(visible.tril() if causal else visible, 0.0, -math.inf)
