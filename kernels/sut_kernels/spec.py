"""A model as a set of features. Every family is described by one, and backends see nothing else.

A *stack* is an encoder or a decoder. It has `layers` blocks with weights of their own, and a token
goes through all of them up to `loops` times. A universal transformer has one layer and several
loops; an ordinary one has several layers and one loop.
"""

from dataclasses import dataclass
from typing import Literal

StackName = Literal["encoder", "decoder"]
Activation = Literal["gelu", "gelu_tanh", "relu", "swish"]

MAX_DISTANCE = 63  # a `Relative` table's row is the distance, up to this, plus RELATIVE_CENTRE
RELATIVE_CENTRE = 64
RELATIVE_POSITIONS = 129
ROUTER_EPSILON = 1e-6


@dataclass(frozen=True, kw_only=True)
class TopK:
    """A mixture of experts: a router sends each token to `top_k` of them."""

    experts: int
    top_k: int
    router_width: int  # of its hidden layer; 0 for a linear router
    # The chosen experts' probabilities are scaled to add up to 1. If False, they stay as they are.
    normalised: bool = True


@dataclass(frozen=True)
class Relative:
    """Each key has a learned vector added to it, chosen by its distance from the query."""

    max_distance: int = MAX_DISTANCE  # further keys on the same side share this distance's vector


@dataclass(frozen=True, kw_only=True)
class BucketBias:
    """Each score has a learned number added to it, chosen by head and by bucket of distance.

    One table serves all of a stack's layers.
    """

    buckets: int
    max_distance: int


@dataclass(frozen=True, kw_only=True)
class Rotary:
    """RoPE: each head's query and key are rotated by angles that grow with their position.

    Dimension i of a head's first half and dimension i of its second form one plane of rotation.
    """

    frequencies: tuple[float, ...]  # for each plane, in radians per position


@dataclass(frozen=True, kw_only=True)
class Attention:
    heads: int
    head_width: int
    scale: float  # multiplies each product of a query and a key
    bias: bool = False  # on all four projections
    positions: Relative | BucketBias | Rotary | None = None
    routing: TopK | None = None  # of queries and outputs; all experts share the keys and values
    group: int = 1  # neighbouring heads that share one head of keys and values
    head_norm: bool = False  # an RMS norm on each head's query and key, before RoPE
    # These three, with `Block.parallel`, make the simplified block (see docs/model.md).
    projects_values: bool = True  # if False, there are no value and output projections
    shaped: bool = False  # each head's weights mix the identity, the softmax and the uniform ones
    skip: bool = True  # whether there is a residual connection around it

    def __post_init__(self) -> None:
        if self.simplified and (self.routing or isinstance(self.positions, Rotary)):
            raise ValueError("simplified attention is dense, and has no rotary positions")
        if not isinstance(self.positions, Rotary):
            if self.group > 1 or self.head_norm:
                raise ValueError("grouped heads and norms on heads need rotary positions")
        elif self.routing or 2 * len(self.positions.frequencies) != self.head_width:
            raise ValueError("rotary positions need dense attention, with heads of an even width")
        if self.heads % self.group:
            raise ValueError("the heads must be a multiple of those of the keys and values")

    @property
    def simplified(self) -> bool:
        return self.shaped or not (self.projects_values and self.skip)

    @property
    def width(self) -> int:
        return self.heads * self.head_width

    @property
    def kv_heads(self) -> int:
        return self.heads // self.group

    @property
    def kv_width(self) -> int:
        """The width of one token's keys, which is also that of its values."""
        return self.kv_heads * self.head_width

    @property
    def projected_width(self) -> int:
        """The output width of the `key_value` projection: the keys, then any projected values."""
        return (1 + self.projects_values) * self.kv_width


@dataclass(frozen=True, kw_only=True)
class FeedForward:
    width: int
    activation: Activation
    gated: bool = False  # down(activation(gate_proj(x)) * up_proj(x)), not down(activation(up(x)))
    bias: bool = False
    routing: TopK | None = None
    gain: bool = False  # one learned number multiplies its output

    @property
    def activated_projection(self) -> str:
        return "gate_proj" if self.gated else "up"


@dataclass(frozen=True, kw_only=True)
class Norm:
    kind: Literal["layer", "rms"]  # an RMS norm neither centres nor has a bias
    epsilon: float
    # "pre" is on a sublayer's input, "post" after its residual sum, "sandwich" on input and output.
    placement: Literal["pre", "post", "sandwich"]


@dataclass(frozen=True, kw_only=True)
class Block:
    norm: Norm
    self_attention: Attention
    cross_attention: Attention | None = None
    feed_forward: FeedForward
    parallel: bool = False  # the feed-forward reads self-attention's input, through the same norm

    def __post_init__(self) -> None:
        simplified = self.parallel or self.self_attention.simplified
        if simplified and (self.cross_attention or self.norm.placement != "pre"):
            raise ValueError("a parallel or simplified block is pre-norm, with no cross-attention")

    @property
    def sublayers(self) -> dict[str, Attention | FeedForward]:
        """The sublayers by name, in the order in which they run."""
        names = ("self_attention", "cross_attention", "feed_forward")
        return {name: part for name in names if (part := getattr(self, name)) is not None}

    @property
    def routers(self) -> dict[str, TopK]:
        return {name: part.routing for name, part in self.sublayers.items() if part.routing}


@dataclass(frozen=True, kw_only=True)
class Sinusoids:
    """Sines and then cosines of the position, added to the embedding."""

    first_position: int
    # Whether the frequencies' geometric series ends at 1/10000, or one term before it.
    endpoint: bool


@dataclass(frozen=True, kw_only=True)
class Mixture:
    """A gate halts each token after some loop. The output mixes its states (see docs/model.md)."""

    gate_width: int
    gate_norm: bool = False  # a norm on the gate's input


@dataclass(frozen=True)
class Exit:
    """A gate halts a token after some loop, and its state there is the output (see docs/model.md).

    After each loop the state is normalised. A linear gate reads that, and the next loop starts from
    it. The tokens of a prompt run every loop.
    """


@dataclass(frozen=True)
class LayerExit:
    """A token leaves after some layer, and its state there is the output (see docs/model.md).

    Each layer but the last has a linear gate, which reads the state through one norm. The layers
    that a token leaves out still make its keys and values, from the state that it left with.
    """


@dataclass(frozen=True, kw_only=True)
class Stack:
    vocab_size: int
    max_positions: int
    width: int
    block: Block
    layers: int = 1
    loops: int = 1
    embedding_scale: float = 1.0
    positions: Sinusoids | None = None
    final_norm: bool = False
    halting: Mixture | Exit | LayerExit | None = None

    def __post_init__(self) -> None:
        attention, cross = self.block.self_attention, self.block.cross_attention
        if isinstance(self.halting, Mixture) and self.layers > 1:
            raise ValueError("halting by a mixture needs a stack of one layer")
        plain = not (self.block.routers or isinstance(attention.positions, Rotary))
        if self.exits_layers and not (plain and self.layers > 1 and self.loops == 1):
            raise ValueError("exits after layers need several dense ones, not rotary, in one loop")
        if not attention.projects_values and attention.width != self.width:
            raise ValueError(
                f"with no value projection, heads * head_width ({attention.heads} * "
                f"{attention.head_width}) must equal the width ({self.width})"
            )
        if self.block.norm.placement == "sandwich" and self.block.routers:
            raise ValueError("a norm on a sublayer's output needs dense sublayers")
        if cross and (cross.width != attention.width or cross.positions is not None):
            raise ValueError("cross-attention has the width of self-attention, and no positions")

    @property
    def steps(self) -> int:
        """Its depth as users see it. A step is a loop, or a layer if there is only one loop."""
        return self.loops if self.loops > 1 else self.layers

    @property
    def exits(self) -> bool:
        return isinstance(self.halting, Exit)

    @property
    def exits_layers(self) -> bool:
        return isinstance(self.halting, LayerExit)

    @property
    def stops(self) -> int:
        """How many chances to halt a token has. A row's `loop` counts those that it has reached."""
        return self.layers if self.exits_layers else self.loops

    @property
    def steps_per_loop(self) -> int:
        return self.steps // self.stops

    def loop_limit(self, max_steps: int | None) -> int:
        return self.stops if max_steps is None else min(max_steps, self.stops)


@dataclass(frozen=True, kw_only=True)
class SpecialTokens:
    start: int  # the decoder's first input, unless the sequence gives another
    end: int  # ends a source, and an output
    pad: int | None  # never chosen as output
    other_ends: tuple[int, ...] = ()  # these also end an output

    @property
    def ends(self) -> tuple[int, ...]:
        return (self.end, *self.other_ends)

    @property
    def ids(self) -> set[int]:
        return {self.start, *self.ends, *([] if self.pad is None else [self.pad])}


@dataclass(frozen=True, kw_only=True)
class ModelSpec:
    """A translator, or with no encoder a language model."""

    encoder: Stack | None
    decoder: Stack
    special_tokens: SpecialTokens
    tie_source_embedding: bool = False  # the encoder reads the target embedding
    tie_output_embedding: bool = False  # the logits use the target embedding
    logit_bias: bool = False
    overflows_float16: bool = False  # if so, a GPU's default dtype is bfloat16
    w8a16: bool = False  # under int8, activations keep 16 bits, since 8 would lose too much

    def __post_init__(self) -> None:
        source, target = self.encoder or self.decoder, self.decoder
        sizes_differ = (source.vocab_size, source.width) != (target.vocab_size, target.width)
        if self.tie_source_embedding and sizes_differ:
            raise ValueError("tied embeddings need the same vocab_size and width in both stacks")
        if (self.encoder is None) != (self.decoder.block.cross_attention is None):
            raise ValueError("a decoder has cross-attention if, and only if, there is an encoder")
        rotary = (isinstance(s.block.self_attention.positions, Rotary) for s in (source, target))
        if self.encoder is not None and (any(rotary) or source.exits or target.exits):
            raise ValueError("rotary positions and exits are for a model with no encoder")
        if self.encoder is not None and self.encoder.exits_layers:
            raise ValueError("exits after layers are for a decoder")
        special = self.special_tokens
        ends = (("end", token) for token in special.ends)
        for role, token in (("start", special.start), *ends, ("pad", special.pad or 0)):
            size = min(source.vocab_size, target.vocab_size) if role == "end" else target.vocab_size
            if not 0 <= token < size:
                raise ValueError(f"the {role} token, {token}, is not among the {size} ids")

    @property
    def stacks(self) -> dict[StackName, Stack]:
        if self.encoder is None:
            return {"decoder": self.decoder}
        return {"encoder": self.encoder, "decoder": self.decoder}

    @property
    def halts(self) -> bool:
        return any(stack.halting for stack in self.stacks.values())

    def embedding_name(self, role: StackName | Literal["output"]) -> str:
        if role == "encoder" and not self.tie_source_embedding:
            return "embeddings.source"
        if role == "output" and not self.tie_output_embedding:
            return "embeddings.output"
        return "embeddings.target"
