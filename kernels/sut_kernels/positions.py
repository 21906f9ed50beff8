"""Computes the tables of positions and distances, so that kernels only have to look them up."""

import math

import torch
from torch import Tensor

from sut_kernels.spec import BucketBias, Rotary, Stack


def position_table(stack: Stack) -> Tensor | None:
    """Returns the sinusoids to add to the embeddings: [max_positions, width] float32."""
    if (sinusoids := stack.positions) is None:
        return None
    table, half = torch.zeros(stack.max_positions, stack.width), stack.width // 2
    rates = torch.exp(torch.arange(half) * -(math.log(10000) / (half - sinusoids.endpoint)))
    angles = (torch.arange(stack.max_positions) + sinusoids.first_position)[:, None] * rates
    table[:, : 2 * half] = torch.cat([angles.sin(), angles.cos()], dim=1)
    return table


def rotary_table(stack: Stack) -> Tensor | None:
    """Returns RoPE's cosines, then its sines, by position: [max_positions, head_width] float32."""
    if not isinstance(rotary := stack.block.self_attention.positions, Rotary):
        return None
    angles = torch.arange(stack.max_positions)[:, None] * torch.tensor(rotary.frequencies)
    return torch.cat([angles.cos(), angles.sin()], dim=1)


def rotate(x: Tensor, rope: Tensor) -> Tensor:
    """Applies RoPE to heads [..., head_width], given rows of `rotary_table` that broadcast."""
    (first, second), (cos, sin) = x.chunk(2, dim=-1), rope.chunk(2, dim=-1)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], dim=-1)


def bias_by_distance(stack: Stack, by_bucket: Tensor, *, causal: bool) -> Tensor:
    """Expands a position bias from [buckets, heads] to [heads, 2 * max_positions - 1].

    The column for a key is its position, less the query's, plus `max_positions - 1`.
    """
    bias = stack.block.self_attention.positions
    assert isinstance(bias, BucketBias)
    offsets = torch.arange(1 - stack.max_positions, stack.max_positions)
    # Where later keys are visible, they have the upper half of the buckets.
    buckets = bias.buckets if causal else bias.buckets // 2
    first = 0 if causal else (offsets > 0) * buckets
    # Near distances have a bucket each. The rest share buckets that widen geometrically.
    distance, near = offsets.abs(), buckets // 2
    share = (distance.clamp(min=near) / near).log() / math.log(bias.max_distance / near)
    far = (near + (share * (buckets - near)).long()).clamp(max=buckets - 1)
    chosen = first + torch.where(distance < near, distance, far)
    return by_bucket[chosen.to(by_bucket.device)].T.contiguous()
