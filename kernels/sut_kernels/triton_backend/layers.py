"""A stack's layers: the weights of each sublayer, joined where one product can serve several."""

import torch
from torch import Tensor

from sut_kernels.positions import bias_by_distance, rotary_table
from sut_kernels.spec import FeedForward, Stack, StackName
from sut_kernels.state import StackState
from sut_kernels.triton_backend.attention import Keys
from sut_kernels.triton_backend.norm import Norm
from sut_kernels.triton_backend.product import Matrices
from sut_kernels.triton_backend.projection import Projection, Rotation
from sut_kernels.triton_backend.routing import Plan, pack_scores
from sut_kernels.triton_backend.selection import Selection
from sut_kernels.triton_backend.weights import Weights


class Scorer:
    """The weights of a router or gate, and room for its hidden layer."""

    def __init__(self, weights: Weights, name: str, width: int, rows: int, activation: str) -> None:
        scores = weights.exact(f"{name}.scores.weight")
        assert scores is not None
        self.scores, self.bias = scores, weights.exact(f"{name}.scores.bias")
        self._hidden = weights.matrices(f"{name}.hidden", activation=activation) if width else None
        self._scratch = torch.empty(rows, width, device=weights.device)

    def features(self, x: Tensor, rows: Selection) -> Tensor:
        if self._hidden is None:
            return x
        self._hidden.dense(x, rows, self._scratch)
        return self._scratch


class Sublayer:
    """One layer's attention or feed-forward weights. `load_layers` sets these four fields."""

    first: Matrices | Projection
    second: Matrices | None
    keys: Keys  # of attention
    key_value: Projection | None = None  # of self-attention, unless `first` makes them too

    def __init__(
        self, stack: Stack, kind: str, name: str, weights: Weights, rows: int, sizes: Tensor
    ) -> None:
        """`sizes` is room for the sizes of its experts' buckets."""
        self.kind, self.spec = kind, stack.block.sublayers[kind]
        norm, pre_norm = weights.norm(f"{name}.norm", stack), stack.block.norm.placement != "post"
        self.before, self.after = (norm, Norm()) if pre_norm else (Norm(), norm)
        self.on_output = weights.norm(f"{name}.output_norm", stack)
        if (routing := self.spec.routing) is not None:
            self.router = Scorer(weights, f"{name}.router", routing.router_width, rows, "tanh")
            self.router.scores = pack_scores(self.router.scores)
            self.plan = Plan(rows, routing.top_k, sizes[: routing.experts], routing.normalised)


def load_layers(
    spec: Stack, name: StackName, weights: Weights, state: StackState, bucket_sizes: Tensor
) -> list[list[Sublayer]]:
    attention, rows = spec.block.self_attention, state.rows
    score_bias = weights.exact(f"{name}.position_bias")
    if score_bias is not None:
        score_bias = bias_by_distance(spec, score_bias, causal=name == "decoder")
    rope = rotary_table(spec)
    rope = None if rope is None else rope.to(weights.device)

    def project(prefix: str, *parts: str) -> Projection:
        joined, rotation = weights.matrices(*(f"{prefix}.{part}" for part in parts)), None
        query_heads = attention.heads if "query" in parts else 0
        if rope is not None:
            heads = {"query": query_heads, "key": attention.kv_heads if "key_value" in parts else 0}
            norms = {part: weights.exact(f"{prefix}.{part}_norm.weight") for part in heads}
            scales = [norm.repeat(heads[part]) for part, norm in norms.items() if norm is not None]
            rotation = Rotation(
                table=rope,
                position=rows.position,
                outputs=sum(heads.values()) * attention.head_width,
                norm_weight=torch.cat(scales) if scales else None,
                epsilon=spec.block.norm.epsilon,
            )
        query_width = query_heads * attention.head_width
        return Projection(joined.weight[0], joined.bias, query_width, rotation)

    def load(layer: int, kind: str, sizes: Tensor) -> Sublayer:
        prefix, entries = f"{name}.layers.{layer}.{kind}", state.cache.entries[layer]
        sublayer = Sublayer(spec, kind, prefix, weights, len(rows.status), sizes)
        if isinstance(part := sublayer.spec, FeedForward):
            names = [part.activated_projection, *(["up_proj"] if part.gated else [])]
            sublayer.first = weights.matrices(
                *(f"{prefix}.{n}" for n in names), activation=part.activation, gated=part.gated
            )
            sublayer.second = weights.matrices(f"{prefix}.down")
            return sublayer
        sublayer.second = weights.matrices(f"{prefix}.output") if part.projects_values else None
        if kind == "cross_attention":
            sublayer.first, sublayer.keys = weights.matrices(f"{prefix}.query"), Keys(entries)
            return sublayer
        relative = weights.exact(f"{prefix}.relative")
        if relative is not None:
            relative = relative.permute(2, 0, 1).to(weights.dtype).contiguous()
        sublayer.keys = Keys(entries, relative, score_bias, weights.exact(f"{prefix}.shaping"))
        if part.routing:
            sublayer.first = weights.matrices(f"{prefix}.query")
            sublayer.key_value = project(prefix, "key_value")
        elif _writes_entries_apart(spec, layer):
            sublayer.first = project(prefix, "query")
            sublayer.key_value = project(prefix, "key_value")
        else:
            sublayer.first = project(prefix, "query", "key_value")
        return sublayer

    return [
        [load(layer, *part) for part in zip(spec.block.sublayers, sizes, strict=True)]
        for layer, sizes in enumerate(bucket_sizes)
    ]


def _writes_entries_apart(spec: Stack, layer: int) -> bool:
    """Whether a layer's keys and values come from other rows or states than its queries do.

    A loop may write the next loop's first entry, and a row that has exited has no more queries.
    """
    return spec.loops > 1 and not spec.exits if layer == 0 else spec.exits_layers
