"""Attention. In a mixture of experts, the experts' queries share one set of keys and values."""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor, nn
from torch.nn import functional

from sut_kernels.positions import rotate
from sut_kernels.spec import RELATIVE_CENTRE, RELATIVE_POSITIONS, Relative, Stack
from sut_kernels.spec import Attention as AttentionSpec
from sut_runtime.model.experts import (
    Routing,
    make_norm,
    make_output_norm,
    make_projection,
    make_router,
)


@dataclass(frozen=True)
class Keys:
    """Which keys each query of a padded batch sees."""

    mask: Tensor  # [batch, keys] bool; padding is on the right
    queries: int  # the padded length of the sentences that ask
    causal: bool

    @cached_property
    def bias(self) -> Tensor:
        """[batch, queries, keys]: 0 where a key is visible, else -inf."""
        visible = self.mask[:, None].expand(-1, self.queries, -1)
        return torch.where(visible.tril() if self.causal else visible, 0.0, -math.inf)

    @cached_property
    def places(self) -> Tensor:
        """Each real key's flat index in [batch, keys]."""
        return self.mask.flatten().nonzero()[:, 0]

    @cached_property
    def starts(self) -> Tensor:
        """[batch + 1]: the number of real keys before each sentence."""
        return functional.pad(self.mask.sum(dim=1).cumsum(dim=0), (1, 0))


@dataclass(frozen=True)
class Context:
    """What a batch of queries attends to."""

    keys_values: Tensor  # [real keys, 2 * kv_width]
    keys: Keys
    score_bias: Tensor | None = None  # [heads, queries, keys]
    rope: Tensor | None = None  # [keys, head_width]: rows of `rotary_table`

    @cached_property
    def padded(self) -> Tensor:
        """The keys and values as [batch * keys, 2 * kv_width]."""
        rows = self.keys_values.new_zeros(self.keys.mask.numel(), self.keys_values.shape[1])
        return rows.index_copy_(0, self.keys.places, self.keys_values)


class Attention(nn.Module):
    def __init__(self, stack: Stack, spec: AttentionSpec, key_input_width: int) -> None:
        super().__init__()
        self.heads, self.head_width, self.scale = spec.heads, spec.head_width, spec.scale
        self.top_k = spec.routing.top_k if spec.routing else 1
        self.group, self.spec = spec.group, spec
        self.norm, self.output_norm = make_norm(stack), make_output_norm(stack)
        head_norm = nn.RMSNorm if spec.head_norm else nn.Identity
        self.query_norm = head_norm(spec.head_width, stack.block.norm.epsilon)
        self.key_norm = head_norm(spec.head_width, stack.block.norm.epsilon)
        self.router = make_router(stack, spec)
        self.key_value = nn.Linear(key_input_width, spec.projected_width, bias=spec.bias)
        self.query = make_projection(spec, stack.width, spec.width)
        self.output = None
        if spec.projects_values:
            self.output = make_projection(spec, spec.width, stack.width)
        self.shaping = nn.Parameter(torch.ones(spec.heads, 3)) if spec.shaped else None
        if spec.shaped:  # zero queries make the softmax uniform, so shaping starts as the identity
            nn.init.zeros_(self.query.weight)
        table = torch.zeros(spec.heads, spec.head_width, RELATIVE_POSITIONS)
        self.relative = nn.Parameter(table) if isinstance(spec.positions, Relative) else None

    def forward(self, x: Tensor, routing: Routing, places: Tensor, context: Context) -> Tensor:
        """x is [tokens, width]; `places` gives each token's flat index in [batch, queries]."""
        batch, length, _ = context.keys.bias.shape
        top_k, heads, head_width = self.top_k, self.heads, self.head_width
        pair_places = places[routing.tokens] * top_k + routing.pairs % top_k
        packed = self.query(routing.gather(x), routing)
        padded = packed.new_zeros(batch * length * top_k, heads * head_width)
        queries = padded.index_copy_(0, pair_places, packed).view(batch, -1, heads, head_width)
        attended = self._attend(queries.permute(2, 0, 1, 3).contiguous(), context)
        attended = attended.permute(1, 2, 0, 3).reshape(padded.shape).index_select(0, pair_places)
        return attended if self.output is None else routing.combine(self.output(attended, routing))

    def _attend(self, queries: Tensor, context: Context) -> Tensor:
        """Queries and result are [heads, batch, queries * top_k, head_width]."""
        bias = context.keys.bias
        batch, length, key_count = bias.shape
        per_head = context.padded.view(batch, key_count, 2, -1, self.head_width)
        keys, values = per_head.permute(2, 3, 0, 1, 4).contiguous()
        if context.rope is not None:
            queries = rotate(self.query_norm(queries), context.rope)
            keys = rotate(self.key_norm(keys), context.rope).repeat_interleave(self.group, dim=0)
            values = values.repeat_interleave(self.group, dim=0)
        scores = (queries @ keys.mT).view(self.heads, batch, length, -1, key_count)
        if self.relative is not None:
            assert isinstance(self.spec.positions, Relative)
            furthest = self.spec.positions.max_distance
            scores = scores + _relative_scores(queries, self.relative, scores.shape, furthest)
        scores = torch.add(bias[:, :, None], scores, alpha=self.scale)
        if context.score_bias is not None:
            scores = scores + context.score_bias[:, None, :, None]
        weights = scores.softmax(dim=-1).flatten(2, 3)
        if self.shaping is not None:
            alpha, beta, gamma = self.shaping.T[..., None, None, None]
            identity = torch.eye(length, device=weights.device)
            weights = alpha * identity + beta * weights - gamma * bias.softmax(dim=-1)
        return torch.matmul(weights.to(values.dtype), values)


def _relative_scores(queries: Tensor, table: Tensor, shape: torch.Size, furthest: int) -> Tensor:
    """Scores each query against the learned vector for each key's distance from it."""
    length = shape[-1]
    reach = min(length - 1, furthest)
    in_reach = table[:, :, RELATIVE_CENTRE - reach : RELATIVE_CENTRE + reach + 1]
    by_distance = (queries.flatten(1, 2) @ in_reach).view(*shape[:-1], -1)
    index = torch.arange(length, device=queries.device)
    distance = (index - index[:, None]).clamp(-reach, reach) + reach
    return by_distance.gather(-1, distance[:, None].expand(shape))
