"""The C++ backend for CPUs, in float32 or int8. Its source is in kernels/native."""

import functools
import os
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

import sut_kernels._native as extension
from sut_kernels.interface import ReadTensor
from sut_kernels.positions import position_table
from sut_kernels.shapes import ModelShape, StackName
from sut_kernels.state import State


def instruction_set() -> str:
    """`avx2` or `portable`. SUT_NATIVE_PORTABLE=1 forces the second."""
    forced = os.environ.get("SUT_NATIVE_PORTABLE") == "1"
    return "portable" if forced else str(extension.instruction_set())


class NativeBackend:
    def __init__(
        self, shape: ModelShape, read: ReadTensor, state: State, *, int8: bool, threads: int
    ) -> None:
        self._vocab_size = shape.decoder.vocab_size
        arrays = _Arrays(shape, read, state)
        self._model = extension.Model(shape, arrays, int8, threads, instruction_set() == "portable")

    def tick(self, stack: StackName, rows: int) -> None:
        self._model.tick(stack == "encoder", rows)

    def emit(self, rows: int) -> None:
        self._model.emit(rows)

    def project_source(self, rows: Tensor, entries: Tensor) -> None:
        self._model.project_source(rows.numpy(), entries.numpy())

    def log_probs(self, rows: Tensor) -> Tensor:
        out = torch.empty(len(rows), self._vocab_size)
        self._model.log_probs(rows.numpy(), out.numpy())
        return out

    def likeliest(self, rows: Tensor, count: int) -> tuple[Tensor, Tensor]:
        values, ids = (
            torch.empty(len(rows), count),
            torch.empty(len(rows), count, dtype=torch.int32),
        )
        self._model.likeliest(rows.numpy(), count, values.numpy(), ids.numpy())
        return values, ids


class _Arrays:
    """Answers the extension's requests for weights and buffers by name, in its layouts."""

    def __init__(self, shape: ModelShape, read: ReadTensor, state: State) -> None:
        self._shape, self._read, self._state = shape, read, state
        self._stored = shape.tensors()
        self._read_embedding = functools.cache(read)  # tied stacks share one table

    def __call__(self, name: str) -> NDArray[Any] | None:
        tensor = self._buffer(name) if name.startswith("state.") else self._weight(name)
        return None if tensor is None else tensor.numpy()

    def _buffer(self, name: str) -> Tensor:
        found: Any = self._state
        for part in name.split(".")[1:]:
            found = found.stacks[part] if part in self._state.stacks else getattr(found, part)
        tensor: Tensor = found
        return tensor

    def _weight(self, name: str) -> Tensor | None:
        """Matrices are [experts, in, out], and may be strided."""
        for stack in self._shape.stacks:
            if name == f"{stack}.embedding":
                return self._read_embedding(self._shape.embedding_name(stack)).contiguous()
            if name == f"{stack}.positions":
                return position_table(self._shape, stack)
        if name == "vocabulary.weight":
            read = self._read_embedding if self._shape.tie_output_embedding else self._read
            return read(self._shape.embedding_name("output")).T[None]
        if name not in self._stored:
            return None
        tensor = self._read(name).contiguous()
        if name.endswith(".relative"):
            return tensor.permute(2, 0, 1).contiguous()
        return tensor.T[None] if name.endswith(".weight") and tensor.ndim == 2 else tensor
