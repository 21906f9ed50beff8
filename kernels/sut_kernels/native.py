"""The C++ backend for CPUs, in float32, int8 or int4. Its source is in kernels/native."""

import functools
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

import sut_kernels._native as extension
from sut_kernels.features import BASELINE, require_known
from sut_kernels.folding import folded
from sut_kernels.interface import ReadTensor
from sut_kernels.matrix_formats import matrix_format
from sut_kernels.positions import bias_by_distance, position_table, rotary_table
from sut_kernels.preview import has_preview, shortlist_length
from sut_kernels.sink import with_finer_sink
from sut_kernels.spec import ModelSpec, StackName
from sut_kernels.state import State
from sut_kernels.tensors import tensor_shapes
from sut_kernels.token_table import Balance, table_weights


def instruction_sets() -> list[str]:
    """Lists the instruction sets that were built and that this CPU runs, the fastest first."""
    return list(extension.instruction_sets())


class NativeBackend:
    def __init__(
        self,
        spec: ModelSpec,
        read: ReadTensor,
        state: State,
        instruction_set: str,
        *,
        dtype: str,
        threads: int,
    ) -> None:
        require_known(spec, "the native backend", BASELINE)
        read = folded(spec, read)

        def format_of(matrix: str) -> object:
            return getattr(extension.Format, matrix_format(spec, dtype, matrix))

        shortlist = 0
        with ThreadPoolExecutor(1) as beside:  # It makes a token table while layers are packed.
            if dtype == "float32":
                arrays = _Arrays(spec, read, state)
            elif has_preview(spec):
                bias = read("logit_bias") if spec.logit_bias else None
                output, half = spec.embedding_name("output"), max(threads // 2, 1)
                table = beside.submit(table_weights, read(output), bias, half, instruction_set)
                arrays = _TableArrays(spec, with_finer_sink(spec, read), state, table)
                shortlist = shortlist_length(spec)
            else:
                kind = _BalancedArrays if spec.decoder.final_norm else _Arrays
                arrays = kind(spec, with_finer_sink(spec, read), state)
            self._model = extension.Model(
                spec, arrays, format_of, shortlist, threads, instruction_set
            )

    def tick(self, stack: StackName, rows: int) -> None:
        self._model.tick(stack == "encoder", rows)

    def emit(self, rows: int) -> None:
        self._model.emit(rows)

    def project_source(self, rows: int) -> None:
        self._model.project_source(rows)


class _Arrays:
    """Answers the extension's requests for weights and buffers by name, in its layouts."""

    def __init__(self, spec: ModelSpec, read: ReadTensor, state: State) -> None:
        self._spec, self._read, self._state = spec, read, state
        self._stored = tensor_shapes(spec)
        # Embeddings take 16 bits, unless the cache is in float32. Tied stacks share one table.
        is_exact = state.stacks["decoder"].cache.entries.dtype == torch.float32
        dtype = torch.float32 if is_exact else torch.float16
        self._embedding = functools.cache(lambda name: read(name).to(dtype, copy=True).contiguous())

    def __call__(self, name: str) -> NDArray[Any] | None:
        tensor = self._buffer(name) if name.startswith("state.") else self._weight(name)
        if tensor is None:
            return None
        return (tensor.view(torch.uint16) if tensor.dtype == torch.bfloat16 else tensor).numpy()

    def _buffer(self, name: str) -> Tensor:
        found: Any = self._state
        for part in name.split(".")[1:]:
            found = found.stacks[part] if part in self._state.stacks else getattr(found, part)
        tensor: Tensor = found
        return tensor

    def _weight(self, name: str) -> Tensor | None:
        """Returns a weight, or None if absent. A matrix is [experts, in, out], maybe strided."""
        for role, stack in self._spec.stacks.items():
            if name == f"{role}.embedding":
                return self._embedding(self._spec.embedding_name(role))
            if name == f"{role}.positions":
                return position_table(stack)
            if name == f"{role}.rope":
                return rotary_table(stack)
            if name == f"{role}.position_bias" and name in self._stored:
                return bias_by_distance(stack, self._read(name), causal=role == "decoder")
        if name == "vocabulary.weight":
            return self._read(self._spec.embedding_name("output")).T[None]
        name = "logit_bias" if name == "vocabulary.bias" else name
        if name not in self._stored:
            return None
        tensor = self._read(name)
        if name.endswith(".weight") and tensor.ndim > 1:
            return tensor.T[None] if tensor.ndim == 2 else tensor
        return (tensor.permute(2, 0, 1) if name.endswith(".relative") else tensor).contiguous()


class _BalancedArrays(_Arrays):
    """Gives the output embedding its `Balance`, whose scales the final norm undoes."""

    @functools.cached_property
    def _balance(self) -> Balance:
        return Balance.of(self._read(self._spec.embedding_name("output")))

    def _weight(self, name: str) -> Tensor | None:
        if name == "vocabulary.weight":
            return self._balance.apply(self._read(self._spec.embedding_name("output"))).T[None]
        tensor = super()._weight(name)
        if tensor is not None and name.startswith("decoder.final_norm."):
            return tensor * self._balance.deviation
        return tensor


class _TableArrays(_Arrays):
    """Gives the output embedding as a token table with a preview. Tied inputs are read from it."""

    def __init__(
        self, spec: ModelSpec, read: ReadTensor, state: State, table: Future[dict[str, Tensor]]
    ) -> None:
        super().__init__(spec, read, state)
        self._unread, output = table, spec.embedding_name("output")
        self._tied = {f"{s}.embedding" for s in spec.stacks if spec.embedding_name(s) == output}

    def _weight(self, name: str) -> Tensor | None:
        if name.startswith(("table.", "preview.")):
            return self._unread.result().pop(name, None)  # It is freed once it has been packed.
        return None if name in self._tied else super()._weight(name)
