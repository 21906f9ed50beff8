"""Folds some features into the weights as they are read, so that no kernel needs to know them."""

import torch
from torch import Tensor

from sut_kernels.interface import ReadTensor
from sut_kernels.spec import RELATIVE_CENTRE, RELATIVE_POSITIONS, ModelSpec, Relative


def folded(spec: ModelSpec, read: ReadTensor) -> ReadTensor:
    """Wraps `read`: a gain scales its `down` matrix, and `max_distance` clamps `relative`."""

    def read_folded(name: str) -> Tensor:
        tensor = read(name)
        for role, stack in spec.stacks.items():
            if not name.startswith(f"{role}."):
                continue
            sublayer, is_down, _ = name.partition(".down.")
            if is_down and stack.block.feed_forward.gain:
                return tensor * read(f"{sublayer}.gain")
            positions = stack.block.self_attention.positions
            if name.endswith(".relative") and isinstance(positions, Relative):
                distances = torch.arange(RELATIVE_POSITIONS) - RELATIVE_CENTRE
                furthest = positions.max_distance
                return tensor[..., distances.clamp(-furthest, furthest) + RELATIVE_CENTRE]
        return tensor

    return read_folded
