"""The names and shapes of the tensors that a spec calls for."""

from sut_kernels.spec import (
    RELATIVE_POSITIONS,
    Attention,
    BucketBias,
    FeedForward,
    Mixture,
    ModelSpec,
    Relative,
    Stack,
)

TensorShapes = dict[str, tuple[int, ...]]


def tensor_shapes(spec: ModelSpec) -> TensorShapes:
    """A dense weight is [out, in], and a mixture's is [experts, in, out]."""
    decoder = spec.decoder
    shapes: TensorShapes = {spec.embedding_name("output"): (decoder.vocab_size, decoder.width)}
    if spec.logit_bias:
        shapes["logit_bias"] = (1, decoder.vocab_size)
    for name, stack in spec.stacks.items():
        shapes[spec.embedding_name(name)] = (stack.vocab_size, stack.width)
        shapes |= _under(name, _stack(stack, source_width=(spec.encoder or decoder).width))
    return shapes


def _stack(stack: Stack, source_width: int) -> TensorShapes:
    shapes: TensorShapes = {}
    for layer in range(stack.layers):
        for name, part in stack.block.sublayers.items():
            key_input_width = source_width if name == "cross_attention" else stack.width
            shapes |= _under(f"layers.{layer}.{name}", _sublayer(stack, part, key_input_width))
    attention = stack.block.self_attention
    if isinstance(attention.positions, BucketBias):
        shapes["position_bias"] = (attention.positions.buckets, attention.heads)
    if stack.exits:
        shapes |= {"gate.scores.weight": (1, stack.width), "gate.scores.bias": (1,)}
        shapes |= _under("gate_norm", _norm(stack))
    if stack.exits_layers:
        for layer in range(stack.layers - 1):
            shapes[f"gates.{layer}.scores.weight"] = (1, stack.width)
            shapes[f"gates.{layer}.scores.bias"] = (1,)
        shapes |= _under("gate_norm", _norm(stack))
    if isinstance(stack.halting, Mixture):
        shapes |= _under("gate", _scorer(stack.width, stack.halting.gate_width, 2))
        if stack.halting.gate_norm:
            shapes |= _under("gate_norm", _norm(stack))
    if stack.final_norm:
        shapes |= _under("final_norm", _norm(stack))
    return shapes


def _sublayer(stack: Stack, part: Attention | FeedForward, key_input_width: int) -> TensorShapes:
    shares_norm = stack.block.parallel and isinstance(part, FeedForward)
    routing, shapes = part.routing, {} if shares_norm else _under("norm", _norm(stack))

    def add(name: str, inputs: int, outputs: int, *, routed: bool = True) -> None:
        experts = (routing.experts,) if routing and routed else ()
        shapes[f"{name}.weight"] = (*experts, inputs, outputs) if experts else (outputs, inputs)
        if part.bias:
            shapes[f"{name}.bias"] = (*experts, outputs)

    if stack.block.norm.placement == "sandwich":
        shapes |= _under("output_norm", _norm(stack))
    if routing is not None:
        shapes |= _under("router", _scorer(stack.width, routing.router_width, routing.experts))
    if isinstance(part, Attention):
        add("key_value", key_input_width, part.projected_width, routed=False)
        add("query", stack.width, part.width)
        if part.projects_values:
            add("output", part.width, stack.width)
        if part.shaped:
            shapes["shaping"] = (part.heads, 3)  # the shares of identity, softmax and uniform
        if part.head_norm:
            shapes["query_norm.weight"] = shapes["key_norm.weight"] = (part.head_width,)
        if isinstance(part.positions, Relative):
            shapes["relative"] = (part.heads, part.head_width, RELATIVE_POSITIONS)
    else:
        add(part.activated_projection, stack.width, part.width)
        if part.gated:
            add("up_proj", stack.width, part.width)
        add("down", part.width, stack.width)
        if part.gain:
            shapes["gain"] = (1,)
    return shapes


def _norm(stack: Stack) -> TensorShapes:
    names = ("weight", "bias") if stack.block.norm.kind == "layer" else ("weight",)
    return dict.fromkeys(names, (stack.width,))


def _scorer(width: int, hidden: int, outputs: int) -> TensorShapes:
    if hidden == 0:
        return {"scores.weight": (outputs, width)}
    return {
        "hidden.weight": (hidden, width),
        "hidden.bias": (hidden,),
        "scores.weight": (outputs, hidden),
    }


def _under(prefix: str, shapes: TensorShapes) -> TensorShapes:
    return {f"{prefix}.{name}": shape for name, shape in shapes.items()}
