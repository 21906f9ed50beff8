"""Models of the paper's shapes with random weights, for benchmarks."""

import zlib

import torch
from torch import Tensor

from sut_kernels.shapes import ModelShape, StackShape

_EXPERTS = {"base": 24, "big": 48}
SHAPE_NAMES = tuple(_EXPERTS)


def named_shape(name: str) -> ModelShape:
    stack = StackShape(
        vocab_size=37000,
        max_positions=1024,
        width=512,
        steps=6,
        heads=4,
        head_width=64,
        attention_experts=_EXPERTS[name],
        attention_top_k=4,
        ff_experts=_EXPERTS[name],
        ff_top_k=4,
        ff_width=512,
        router_width=512,
        gate_width=512,
    )
    return ModelShape(encoder=stack, decoder=stack, tie_source_embedding=True)


def random_tensor(shape: ModelShape, name: str) -> Tensor:
    """The same on every call.

    Random weights flatter a mixture of experts if all rows pick the same few. A large input
    embedding and an untied output one keep rows different, so routing is spread. The gate is zero:
    it halves what remains at each step, so thresholds 0.6, 0.8 and 1 give 2, 3 and all steps.
    """
    size = shape.tensors()[name]
    if name.endswith("norm.weight"):
        return torch.ones(size)
    if name.endswith(("bias", "gate.scores.weight")):
        return torch.zeros(size)
    noise = torch.randn(size, generator=torch.Generator().manual_seed(zlib.crc32(name.encode())))
    if name in map(shape.embedding_name, shape.stacks):
        return noise.mul_(4 * size[1] ** -0.5)
    return noise.mul_(size[1] ** -0.5)
