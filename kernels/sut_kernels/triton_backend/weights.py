"""Weights, moved to the device in the layouts that the kernels read."""

import torch
from torch import Tensor

from sut_kernels.interface import ReadTensor
from sut_kernels.shapes import ModelShape
from sut_kernels.triton_backend.norm import Norm
from sut_kernels.triton_backend.product import Matrices


class Weights:
    def __init__(
        self, shape: ModelShape, read: ReadTensor, device: torch.device, dtype: torch.dtype
    ) -> None:
        self._read, self._stored = read, shape.tensors()
        self.device, self.dtype = device, dtype
        self._embeddings: dict[str, Tensor] = {}

    def exact(self, name: str) -> Tensor | None:
        """In float32; None if the model has no such tensor."""
        return self._read(name).to(self.device).contiguous() if name in self._stored else None

    def embedding(self, name: str) -> Tensor:
        if name not in self._embeddings:
            self._embeddings[name] = self._read(name).to(self.device, self.dtype).contiguous()
        return self._embeddings[name]

    def norm(self, name: str) -> Norm:
        return Norm(self.exact(f"{name}.weight"), self.exact(f"{name}.bias"))

    def matrices(self, name: str, activation: str = "none") -> Matrices:
        weight = self._read(name if name in self._stored else f"{name}.weight")
        weight = weight.T[None] if weight.ndim == 2 else weight
        packed = weight.to(self.device, self.dtype).contiguous()
        return Matrices(packed, self.exact(f"{name}.bias"), activation)
