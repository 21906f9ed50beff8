"""The sizes of a model, and the names and shapes of its tensors."""

from dataclasses import dataclass, field
from typing import Any, Literal

# Every vocabulary starts with these four ids. A decoder's first input is END_ID.
START_ID, PAD_ID, END_ID, UNKNOWN_ID = range(4)

MAX_DISTANCE = 63  # relative positions are clamped to this, then shifted by RELATIVE_CENTRE
RELATIVE_CENTRE = 64
RELATIVE_POSITIONS = 129
NORM_EPSILON = 1e-5
ROUTER_EPSILON = 1e-6

StackName = Literal["encoder", "decoder"]
TensorShapes = dict[str, tuple[int, ...]]


def _at_least(minimum: int) -> Any:
    return field(metadata={"ge": minimum})


@dataclass(frozen=True, kw_only=True)
class StackShape:
    """An encoder or a decoder: one block, applied up to `steps` times to each token."""

    vocab_size: int = _at_least(5)
    max_positions: int = field(metadata={"ge": 2, "le": 65536})
    width: int = _at_least(4)
    steps: int = field(metadata={"ge": 1, "le": 256})
    heads: int = _at_least(1)
    head_width: int = _at_least(1)
    attention_experts: int = _at_least(1)
    attention_top_k: int = _at_least(1)
    ff_experts: int = _at_least(1)
    ff_top_k: int = _at_least(1)
    ff_width: int = _at_least(1)
    router_width: int = _at_least(0)  # 0: a linear router
    gate_width: int = _at_least(0)  # 0: no halting, every token runs every step
    pre_norm: bool = False
    final_norm: bool = False
    gate_norm: bool = False  # a layer norm on the gate's input

    def __post_init__(self) -> None:
        if self.attention_top_k > self.attention_experts:
            raise ValueError("attention_top_k is larger than attention_experts")
        if self.ff_top_k > self.ff_experts:
            raise ValueError("ff_top_k is larger than ff_experts")

    @property
    def attention_width(self) -> int:
        return self.heads * self.head_width

    @property
    def halts(self) -> bool:
        return self.gate_width > 0

    def step_limit(self, max_steps: int | None) -> int:
        return self.steps if max_steps is None else min(max_steps, self.steps)


@dataclass(frozen=True, kw_only=True)
class ModelShape:
    """A translator, or with no encoder a language model."""

    encoder: StackShape | None
    decoder: StackShape
    activation: Literal["gelu", "relu"] = "gelu"
    scale_embeddings: bool = True
    add_positions: bool = True
    tie_source_embedding: bool = False  # the encoder reads the target embedding
    tie_output_embedding: bool = False  # the logits use the target embedding

    def __post_init__(self) -> None:
        source, target = self.encoder or self.decoder, self.decoder
        sizes_differ = (source.vocab_size, source.width) != (target.vocab_size, target.width)
        if self.tie_source_embedding and sizes_differ:
            raise ValueError("tied embeddings need the same vocab_size and width on both stacks")

    @property
    def stacks(self) -> dict[StackName, StackShape]:
        if self.encoder is None:
            return {"decoder": self.decoder}
        return {"encoder": self.encoder, "decoder": self.decoder}

    @property
    def halts(self) -> bool:
        return any(stack.halts for stack in self.stacks.values())

    def embedding_name(self, role: StackName | Literal["output"]) -> str:
        if role == "encoder" and not self.tie_source_embedding:
            return "embeddings.source"
        if role == "output" and not self.tie_output_embedding:
            return "embeddings.output"
        return "embeddings.target"

    def embedding_scale(self, stack: StackName) -> float:
        return float(self.stacks[stack].width ** 0.5) if self.scale_embeddings else 1.0

    def routers(self, stack: StackName) -> dict[str, int]:
        """A stack's sublayers in the order they run, each with its number of experts."""
        shape = self.stacks[stack]
        experts = {"self_attention": shape.attention_experts}
        if stack == "decoder" and self.encoder is not None:
            experts["cross_attention"] = shape.attention_experts
        return experts | {"feed_forward": shape.ff_experts}

    def tensors(self) -> TensorShapes:
        """Every stored tensor. Linear weights are [out, in]; expert weights are [E, in, out]."""
        shapes: TensorShapes = {
            self.embedding_name("output"): (self.decoder.vocab_size, self.decoder.width)
        }
        for name, stack in self.stacks.items():
            shapes[self.embedding_name(name)] = (stack.vocab_size, stack.width)
            shapes |= _under(name, self._stack_tensors(name))
        return shapes

    def _stack_tensors(self, name: StackName) -> TensorShapes:
        stack = self.stacks[name]
        shapes = _under("self_attention", _attention(stack, stack.width))
        shapes["self_attention.relative"] = (stack.heads, stack.head_width, RELATIVE_POSITIONS)
        if name == "decoder" and self.encoder is not None:
            shapes |= _under("cross_attention", _attention(stack, self.encoder.width))
        shapes |= _under("feed_forward", _feed_forward(stack))
        if stack.halts:
            shapes |= _under("gate", _scorer(stack.width, stack.gate_width, 2))
            if stack.gate_norm:
                shapes |= _norm("gate_norm", stack.width)
        if stack.final_norm:
            shapes |= _norm("final_norm", stack.width)
        return shapes


def _under(prefix: str, shapes: TensorShapes) -> TensorShapes:
    return {f"{prefix}.{name}": shape for name, shape in shapes.items()}


def _norm(name: str, width: int) -> TensorShapes:
    return {f"{name}.weight": (width,), f"{name}.bias": (width,)}


def _scorer(width: int, hidden: int, outputs: int) -> TensorShapes:
    if hidden == 0:
        return {"scores.weight": (outputs, width)}
    return {
        "hidden.weight": (hidden, width),
        "hidden.bias": (hidden,),
        "scores.weight": (outputs, hidden),
    }


def _attention(stack: StackShape, key_input_width: int) -> TensorShapes:
    experts, inner = stack.attention_experts, stack.attention_width
    return {
        **_norm("norm", stack.width),
        **_under("router", _scorer(stack.width, stack.router_width, experts)),
        "key_value.weight": (2 * inner, key_input_width),  # keys, then values
        "query.weight": (experts, stack.width, inner),
        "output.weight": (experts, inner, stack.width),
    }


def _feed_forward(stack: StackShape) -> TensorShapes:
    return {
        **_norm("norm", stack.width),
        **_under("router", _scorer(stack.width, stack.router_width, stack.ff_experts)),
        "up.weight": (stack.ff_experts, stack.width, stack.ff_width),
        "up.bias": (stack.ff_experts, stack.ff_width),
        "down.weight": (stack.ff_experts, stack.ff_width, stack.width),
        "down.bias": (stack.ff_experts, stack.width),
    }
