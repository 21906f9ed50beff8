"""Keeps int8 from spoiling what a pretrained mixture of experts predicts after its first token.

A language model's first token is its *attention sink*. One dimension of its state can grow to a
thousand times the others, and the last layer's experts cancel it again. The rounding error of the
weights that read this dimension is multiplied by as much. So they are made larger, which gives
them more of int8's levels, and the norm before them undoes that. In float32 nothing would change.
"""

import torch
from torch import Tensor

from sut_kernels.interface import ReadTensor
from sut_kernels.spec import ModelSpec

# On the one model measured, this takes the KL divergence that the layer adds to the first
# prediction from 0.57 to 0.004. Its other weights get fewer levels, which adds 0.0001 later on.
_BOOST = 8


def with_finer_sink(spec: ModelSpec, read: ReadTensor) -> ReadTensor:
    """Wraps `read` for a backend that rounds each column of a matrix to int8."""
    decoder, block = spec.decoder, spec.decoder.block
    routing = block.feed_forward.routing
    has_own_norm = block.norm.placement == "pre" and not block.parallel
    if not (spec.w8a16 and has_own_norm and routing and routing.router_width == 0):
        return read
    last = f"decoder.layers.{decoder.layers - 1}.feed_forward."
    # The sink's dimension is the one that attention's norms damp and this norm lets through.
    names = (f"decoder.layers.{n}.self_attention.norm.weight" for n in range(decoder.layers))
    usual = torch.stack([read(name) for name in names]).abs().mean(dim=0)
    factors = torch.ones(decoder.width)
    factors[(read(f"{last}norm.weight").abs() / usual).argmax()] = _BOOST

    def read_boosted(name: str) -> Tensor:
        tensor = read(name)
        match name.removeprefix(last).split("."):
            case ["norm", _]:
                return tensor / factors
            case ["router", "scores", "weight"]:  # [experts, width]
                return tensor * factors
            case ["gate_proj" | "up_proj" | "up", "weight"]:  # [experts, width, inner width]
                return tensor * factors[:, None]
        return tensor

    return read_boosted
