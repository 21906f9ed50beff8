"""One layer: self-attention, cross-attention if the spec has it, and feed-forward."""

import torch
from torch import Tensor, nn

from sut_kernels.spec import Stack as StackSpec
from sut_kernels.torch_backend import ACTIVATIONS
from sut_runtime.model.attention import Attention, Context
from sut_runtime.model.experts import (
    Routing,
    make_norm,
    make_output_norm,
    make_projection,
    make_router,
    route,
)
from sut_runtime.model.rows import by_rows

_FIRST_GAIN = 0.1  # without a skip connection, a layer must start near the identity


class FeedForward(nn.Module):
    def __init__(self, stack: StackSpec) -> None:
        super().__init__()
        self.spec = spec = stack.block.feed_forward
        self.norm = nn.Identity() if stack.block.parallel else make_norm(stack)
        self.output_norm, self.router = make_output_norm(stack), make_router(stack, spec)
        self._activated = spec.activated_projection
        self.add_module(self._activated, make_projection(spec, stack.width, spec.width))
        self.up_proj = make_projection(spec, stack.width, spec.width) if spec.gated else None
        self.down = make_projection(spec, spec.width, stack.width)
        self.gain = nn.Parameter(torch.tensor([_FIRST_GAIN])) if spec.gain else None
        self.activation = ACTIVATIONS[spec.activation]

    def forward(self, x: Tensor, routing: Routing) -> Tensor:
        pairs = routing.gather(x)
        hidden = by_rows(self.activation, self.get_submodule(self._activated)(pairs, routing))
        if self.up_proj is not None:
            hidden = hidden * self.up_proj(pairs, routing)
        output = routing.combine(self.down(hidden, routing))
        return output if self.gain is None else output * self.gain


class Block(nn.Module):
    def __init__(self, stack: StackSpec, source_width: int, dropout: float) -> None:
        super().__init__()
        block = stack.block
        self.pre_norm, self.parallel = block.norm.placement != "post", block.parallel
        self.dropout = nn.Dropout(dropout)
        self.self_attention = Attention(stack, block.self_attention, stack.width)
        self.cross_attention = None
        if block.cross_attention is not None:
            self.cross_attention = Attention(stack, block.cross_attention, source_width)
        self.feed_forward = FeedForward(stack)

    def forward(
        self, x: Tensor, places: Tensor, context: Context, cross: Context | None
    ) -> tuple[Tensor, list[Tensor]]:
        """Returns the new states, and each router's log-probabilities."""
        router_log_probs, inner = [], x
        for sublayer, arguments in (
            (self.self_attention, (places, context)),
            (self.cross_attention, (places, cross)),
            (self.feed_forward, ()),
        ):
            if sublayer is None:
                continue
            if sublayer is self.self_attention or not self.parallel:
                inner = sublayer.norm(x) if self.pre_norm else x
            routing = route(sublayer.router, inner)
            router_log_probs.append(routing.log_probs)
            output = sublayer.output_norm(sublayer(inner, routing, *arguments))
            skips = sublayer is not self.self_attention or self.self_attention.spec.skip
            x = x + self.dropout(output) if skips else output
            if not self.pre_norm:
                x = sublayer.norm(x)
        return x, router_log_probs

    def self_attention_entries(self, x: Tensor) -> Tensor:
        x = self.self_attention.norm(x) if self.pre_norm else x
        projected = by_rows(self.self_attention.key_value, x)
        if self.self_attention.spec.projects_values:
            return projected
        return torch.cat([projected, x.to(projected.dtype)], dim=1)

    def cross_attention_entries(self, source: Tensor) -> Tensor:
        assert self.cross_attention is not None
        return by_rows(self.cross_attention.key_value, source)
