"""A block that runs on the C++ training kernels. It has a `Block`'s weights, and its results."""

from typing import cast

from torch import Tensor, nn

from sut_kernels import training
from sut_kernels.spec import RELATIVE_CENTRE, Relative
from sut_kernels.spec import Stack as StackSpec
from sut_runtime.model.attention import Attention, Context
from sut_runtime.model.block import Block, FeedForward
from sut_runtime.model.experts import Dense, Experts, Router, Scorer


def can_fuse(stack: StackSpec) -> bool:
    """Whether the kernels are installed, and have every feature of this stack's block."""
    block = stack.block
    attentions = [a for a in (block.self_attention, block.cross_attention) if a is not None]
    routings = [*(attention.routing for attention in attentions), block.feed_forward.routing]
    return (
        training.available()
        and block.norm.kind == "layer"
        and block.norm.placement in ("pre", "post")
        and all(isinstance(a.positions, Relative | None) and not a.simplified for a in attentions)
        and all(routing is None or routing.normalised for routing in routings)
        and block.feed_forward.activation in ("gelu", "relu")
        and not (block.feed_forward.gated or block.feed_forward.gain)
    )


class FusedBlock(Block):
    """For float32 on a CPU. It calls none of its submodules, so their hooks do not run."""

    def forward(
        self, x: Tensor, places: Tensor, context: Context, cross: Context | None
    ) -> tuple[Tensor, list[Tensor]]:
        router_log_probs, inner = [], x
        for sublayer, keys in (
            (self.self_attention, context),
            (self.cross_attention, cross),
            (self.feed_forward, None),
        ):
            if sublayer is None:
                continue
            if sublayer is self.self_attention or not self.parallel:
                inner = normalised(sublayer.norm, x) if self.pre_norm else x
            choice = _route(sublayer.router, inner)
            log_probs = choice.log_probs
            router_log_probs.append(x.new_zeros(len(x), 1) if log_probs is None else log_probs)
            if isinstance(sublayer, FeedForward):
                up, down = cast(Experts | Dense, sublayer.up), sublayer.down
                hidden = training.spread(inner, up.weight, up.bias, choice)
                activation = sublayer.spec.activation
                output = training.join(hidden, down.weight, down.bias, choice, activation)
            else:
                assert keys is not None
                output = _attend(sublayer, inner, choice, places, keys)
            x = x + self.dropout(output)
            if not self.pre_norm:
                x = normalised(sublayer.norm, x)
        return x, router_log_probs

    def self_attention_entries(self, x: Tensor) -> Tensor:
        attention = self.self_attention
        return _linear(attention.key_value, normalised(attention.norm, x) if self.pre_norm else x)

    def cross_attention_entries(self, source: Tensor) -> Tensor:
        assert self.cross_attention is not None
        return _linear(self.cross_attention.key_value, source)


def normalised(norm: nn.Module, x: Tensor) -> Tensor:
    if isinstance(norm, nn.Identity):
        return x
    assert isinstance(norm, nn.LayerNorm)
    return training.layer_norm(x, norm.weight, norm.bias, norm.eps)


def scores(scorer: Scorer, x: Tensor) -> Tensor:
    if scorer.hidden is not None:
        x = scorer.activation(_linear(scorer.hidden, x))
    return _linear(scorer.scores, x)


def _linear(layer: nn.Linear, x: Tensor) -> Tensor:
    return training.linear(x, layer.weight, layer.bias)


def _route(router: Router | None, x: Tensor) -> training.Choice:
    if router is None:
        return training.evenly(len(x))
    return training.route(scores(router, x), router.top_k)


def _attend(
    attention: Attention, x: Tensor, choice: training.Choice, places: Tensor, context: Context
) -> Tensor:
    query, output, spec = attention.query, attention.output, attention.spec
    assert output is not None
    table = None
    if attention.relative is not None:
        assert isinstance(spec.positions, Relative)
        reach = max(1, min(spec.positions.max_distance, context.keys.queries - 1))
        table = attention.relative[:, :, RELATIVE_CENTRE - reach : RELATIVE_CENTRE + reach + 1]
    keys = context.keys
    layout = training.Keys(keys.queries, keys.starts, keys.mask.shape[1], keys.causal)
    queries = training.spread(x, query.weight, query.bias, choice)
    attended = training.attend(
        queries, context.keys_values, table, places, layout, spec.heads, spec.scale
    )
    return training.join(attended, output.weight, output.bias, choice)
