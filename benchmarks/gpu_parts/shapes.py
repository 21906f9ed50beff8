"""The shape of a published model of each family, written out since families need pydantic."""

import dataclasses
from dataclasses import replace
from typing import Any, Literal

from sut_kernels import spec
from sut_runtime.model.random_weights import named_spec, routed_spec


def t5(*, gated: bool = False, layers: int = 12, **sizes: int) -> spec.ModelSpec:
    """By default t5-base, and if `gated` flan-t5-base."""
    sizes = {"width": 768, "heads": 12, "vocab_size": 32128, "max_positions": 512} | sizes
    cross = spec.Attention(heads=sizes.pop("heads"), head_width=64, scale=1.0)
    feed_forward = spec.FeedForward(width=4 * sizes["width"], activation="relu")
    if gated:
        feed_forward = spec.FeedForward(width=2048, activation="gelu_tanh", gated=True)
    bias = spec.BucketBias(buckets=32, max_distance=128)
    block = spec.Block(
        norm=spec.Norm(kind="rms", epsilon=1e-6, placement="pre"),
        self_attention=dataclasses.replace(cross, positions=bias),
        feed_forward=feed_forward,
    )
    fields: dict[str, Any] = {"layers": layers, "final_norm": True, **sizes}
    return spec.ModelSpec(
        encoder=spec.Stack(block=block, **fields),
        decoder=spec.Stack(block=dataclasses.replace(block, cross_attention=cross), **fields),
        special_tokens=spec.SpecialTokens(start=0, end=1, pad=0),
        tie_source_embedding=True,
        overflows_float16=True,
    )


def _bart_layout(
    width: int,
    activation: spec.Activation,
    placement: Literal["pre", "post"],
    special_tokens: spec.SpecialTokens,
    **fields: Any,
) -> spec.ModelSpec:
    attention = spec.Attention(heads=width // 64, head_width=64, scale=0.125, bias=True)
    block = spec.Block(
        norm=spec.Norm(kind="layer", epsilon=1e-5, placement=placement),
        self_attention=attention,
        feed_forward=spec.FeedForward(width=4 * width, activation=activation, bias=True),
    )
    fields |= {"width": width, "embedding_scale": width**0.5, "final_norm": placement == "pre"}
    return spec.ModelSpec(
        encoder=spec.Stack(block=block, **fields),
        decoder=spec.Stack(block=dataclasses.replace(block, cross_attention=attention), **fields),
        special_tokens=special_tokens,
        tie_source_embedding=True,
        logit_bias=placement == "post",
    )


def llama(
    *, heads: int, group: int, head_width: int, ff_width: int, loops: int = 1, **fields: Any
) -> spec.ModelSpec:
    """With several `loops`, Ouro."""
    frequencies = tuple(1e5 ** (-at / head_width) for at in range(0, head_width, 2))
    block = spec.Block(
        norm=spec.Norm(kind="rms", epsilon=1e-5, placement="sandwich" if loops > 1 else "pre"),
        self_attention=spec.Attention(
            heads=heads,
            head_width=head_width,
            scale=head_width**-0.5,
            positions=spec.Rotary(frequencies=frequencies),
            group=group,
            head_norm=fields.pop("head_norm", False),
        ),
        feed_forward=spec.FeedForward(width=ff_width, activation="swish", gated=True),
    )
    halting = spec.Exit() if loops > 1 else None
    fields = {"vocab_size": 49152, "max_positions": 8192} | fields
    return spec.ModelSpec(
        encoder=None,
        decoder=spec.Stack(block=block, loops=loops, halting=halting, final_norm=True, **fields),
        special_tokens=spec.SpecialTokens(start=1, end=2, pad=None),
        tie_output_embedding=loops == 1,
        overflows_float16=True,
        w8a16=True,
    )


def llama_3(**sizes: Any) -> spec.ModelSpec:
    """By default Llama 3.2 1B."""
    layer = {"width": 2048, "heads": 32, "group": 4, "head_width": 64, "ff_width": 8192}
    return llama(**layer | {"layers": 16, "vocab_size": 128256, "max_positions": 131072} | sizes)


def granite(
    *, experts: int = 32, top_k: int = 8, embedding_scale: float = 12.0, **sizes: Any
) -> spec.ModelSpec:
    """By default Granite 3.1 1B-A400M."""
    layer = {"width": 1024, "heads": 16, "group": 2, "ff_width": 512}
    model = llama_3(**layer | {"layers": 24, "vocab_size": 49155} | sizes)
    block, routing = model.decoder.block, spec.TopK(experts=experts, top_k=top_k, router_width=0)
    block = replace(
        block,
        self_attention=replace(block.self_attention, scale=1 / 64),
        feed_forward=replace(block.feed_forward, routing=routing),
    )
    decoder = replace(model.decoder, block=block, embedding_scale=embedding_scale)
    return replace(model, decoder=decoder)


def _en_de() -> spec.ModelSpec:
    sizes = {"width": 256, "head_width": 32, "vocab_size": 4000, "max_positions": 256}
    model = routed_spec(experts=6, top_k=2, router_width=0, gate_width=32, **sizes)
    return replace(model, tie_output_embedding=True)


def _depth_adaptive() -> spec.ModelSpec:
    model = t5()
    return replace(model, decoder=replace(model.decoder, halting=spec.LayerExit()))


def _simplified() -> spec.ModelSpec:
    stack = t5().encoder
    assert stack is not None
    attention = replace(stack.block.self_attention, projects_values=False, shaped=True, skip=False)
    block = replace(stack.block, self_attention=attention, parallel=True)
    return replace(t5(), encoder=None, decoder=replace(stack, block=block))


SHAPES = {
    "smollm2-135m": llama(width=576, layers=30, heads=9, group=3, head_width=64, ff_width=1536),
    "qwen3-0.6b": llama(
        width=1024,
        layers=28,
        heads=16,
        group=2,
        head_width=128,
        ff_width=3072,
        head_norm=True,
        vocab_size=151936,
    ),
    "ouro-1.4b": llama(
        width=2048, layers=24, heads=16, group=1, head_width=128, ff_width=5632, loops=4
    ),
    "llama-3.2-1b": llama_3(),
    "granite-3.1-1b-a400m": granite(),
    "en-de": _en_de(),
    "sut-base": named_spec("base"),
    "t5-base": t5(),
    "flan-t5-base": t5(gated=True),
    "depth-adaptive": _depth_adaptive(),
    "simplified": _simplified(),
    "opus-mt": _bart_layout(
        *(512, "swish", "post", spec.SpecialTokens(start=58100, end=0, pad=58100)),
        layers=6,
        vocab_size=58101,
        max_positions=512,
        positions=spec.Sinusoids(first_position=0, endpoint=False),
    ),
    "nllb-600m": _bart_layout(
        *(1024, "relu", "pre", spec.SpecialTokens(start=2, end=2, pad=1)),
        layers=12,
        vocab_size=256206,
        max_positions=1024,
        positions=spec.Sinusoids(first_position=2, endpoint=True),
    ),
}
