"""Models of the paper's shapes with random weights, for benchmarks."""

import dataclasses
import zlib

import torch
from torch import Tensor

from sut_kernels import spec
from sut_kernels.tensors import tensor_shapes

_EXPERTS = {"base": 24, "big": 48}
SHAPE_NAMES = tuple(_EXPERTS)


def named_spec(name: str) -> spec.ModelSpec:
    return routed_spec(experts=_EXPERTS[name])


def routed_spec(
    *,
    experts: int,
    top_k: int = 4,
    width: int = 512,
    heads: int = 4,
    head_width: int = 64,
    loops: int = 6,
    vocab_size: int = 37000,
    max_positions: int = 1024,
    router_width: int | None = None,
    gate_width: int | None = None,
) -> spec.ModelSpec:
    """Describes the SUT paper's translator, whose routers, gates and experts are `width` wide."""
    router_width = width if router_width is None else router_width
    routing = spec.TopK(experts=experts, top_k=top_k, router_width=router_width)
    attention = spec.Attention(
        heads=heads, head_width=head_width, scale=head_width**-0.5, routing=routing
    )
    block = spec.Block(
        norm=spec.Norm(kind="layer", epsilon=1e-5, placement="post"),
        self_attention=dataclasses.replace(attention, positions=spec.Relative()),
        feed_forward=spec.FeedForward(width=width, activation="gelu", bias=True, routing=routing),
    )
    encoder = spec.Stack(
        vocab_size=vocab_size,
        max_positions=max_positions,
        width=width,
        block=block,
        loops=loops,
        embedding_scale=width**0.5,
        positions=spec.Sinusoids(first_position=2, endpoint=True),
        halting=spec.Mixture(gate_width=gate_width or width),
    )
    return spec.ModelSpec(
        encoder=encoder,
        decoder=dataclasses.replace(
            encoder, block=dataclasses.replace(block, cross_attention=attention)
        ),
        special_tokens=spec.SpecialTokens(start=2, end=2, pad=1),
        tie_source_embedding=True,
    )


def random_tensor(model: spec.ModelSpec, name: str) -> Tensor:
    """Makes the random tensor of this name, which is the same on every call.

    Random weights flatter a mixture of experts if all rows pick the same few. A large input
    embedding and an untied output one keep rows different, so routing is spread. The gate is zero:
    it halves what remains at each step, so thresholds 0.6, 0.8 and 1 give 2, 3 and all steps.

    Queries are sized so that attention's scores have unit variance whatever its scale. With larger
    scores the softmax picks one key, and rounding errors grow from layer to layer.
    """
    size = tensor_shapes(model)[name]
    if name == "decoder.final_norm.weight" and model.tie_output_embedding:
        # With mixed signs, a token does not just predict itself. The logits get unit variance.
        return torch.tensor([0.25, -0.25]).repeat(size[0])[: size[0]]
    if name.endswith(("norm.weight", "gain", "shaping")):
        return torch.ones(size)
    if name.endswith(("bias", "gate.scores.weight")):
        return torch.zeros(size)
    noise = torch.randn(size, generator=torch.Generator().manual_seed(zlib.crc32(name.encode())))
    if name in map(model.embedding_name, model.stacks):
        return noise.mul_(4 * size[1] ** -0.5)
    if name.endswith(".query.weight"):
        stack, _, _, sublayer, _, _ = name.split(".")
        attention = getattr(getattr(model, stack).block, sublayer)
        noise.mul_(attention.head_width**-0.5 / attention.scale)
    return noise.mul_(size[1] ** -0.5)
