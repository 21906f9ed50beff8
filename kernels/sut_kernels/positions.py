"""Sinusoidal position vectors."""

import math

import torch
from torch import Tensor

from sut_kernels.shapes import ModelShape, StackName

_FIRST_POSITION = 2  # fairseq numbers positions from the padding id plus one


def position_table(shape: ModelShape, stack: StackName) -> Tensor:
    """[max_positions, width] float32: sines, then cosines. Zeros if the model adds no positions."""
    count, width = shape.stacks[stack].max_positions, shape.stacks[stack].width
    table = torch.zeros(count, width)
    if shape.add_positions:
        half = width // 2
        rates = torch.exp(torch.arange(half) * -(math.log(10000) / (half - 1)))
        angles = (torch.arange(count) + _FIRST_POSITION)[:, None] * rates
        table[:, : 2 * half] = torch.cat([angles.sin(), angles.cos()], dim=1)
    return table
