"""Weights, moved to the device in the layouts that the kernels read."""

import torch
from torch import Tensor

from sut_kernels.interface import ReadTensor
from sut_kernels.spec import ModelSpec, Stack
from sut_kernels.tensors import tensor_shapes
from sut_kernels.triton_backend.norm import Norm
from sut_kernels.triton_backend.product import Matrices


class Weights:
    def __init__(
        self, spec: ModelSpec, read: ReadTensor, device: torch.device, dtype: torch.dtype
    ) -> None:
        self._read, self._stored = read, tensor_shapes(spec)
        self.device, self.dtype = device, dtype
        self._embeddings: dict[str, Tensor] = {}

    def exact(self, name: str) -> Tensor | None:
        """Returns the tensor in float32, or None if the model has no such tensor."""
        return self._read(name).to(self.device).contiguous() if name in self._stored else None

    def embedding(self, name: str) -> Tensor:
        if name not in self._embeddings:
            self._embeddings[name] = self._read(name).to(self.device, self.dtype).contiguous()
        return self._embeddings[name]

    def norm(self, name: str, stack: Stack) -> Norm:
        weight, bias = self.exact(f"{name}.weight"), self.exact(f"{name}.bias")
        return Norm(weight, bias, stack.block.norm.epsilon)

    def matrices(self, *names: str, activation: str = "none", gated: bool = False) -> Matrices:
        """Joins the named matrices into one, whose outputs are theirs in order."""
        weights = [self._read(f"{name}.weight").to(self.device, self.dtype) for name in names]
        weight = torch.cat([w[None] if w.ndim == 2 else w.transpose(1, 2) for w in weights], dim=1)
        biases = [bias for name in names if (bias := self.exact(f"{name}.bias")) is not None]
        bias = torch.cat(biases, dim=-1) if biases else None
        return Matrices(weight.contiguous(), bias, activation, gated)
