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

    def matrices(self, name: str, activation: str = "none") -> Matrices:
        weight = self._read(f"{name}.weight").to(self.device, self.dtype)
        weight = weight[None] if weight.ndim == 2 else weight.transpose(1, 2)
        return Matrices(weight.contiguous(), self.exact(f"{name}.bias"), activation)
