"""The backend's three calls."""

import torch

from sut_kernels.features import BASELINE, require_known
from sut_kernels.folding import folded
from sut_kernels.interface import ReadTensor
from sut_kernels.spec import ModelSpec, StackName
from sut_kernels.state import State
from sut_kernels.triton_backend.emit import Emitter
from sut_kernels.triton_backend.product import Matrices
from sut_kernels.triton_backend.selection import Selection
from sut_kernels.triton_backend.stack import Stack
from sut_kernels.triton_backend.weights import Weights


class TritonBackend:
    def __init__(self, spec: ModelSpec, read: ReadTensor, state: State) -> None:
        require_known(spec, "the triton backend", BASELINE)
        read = folded(spec, read)
        self._state, self._entries = state, state.stacks["decoder"].cache.entries
        device = self._entries.device
        weights = Weights(spec, read, device, self._entries.dtype)
        self.stacks = {name: Stack(spec, name, weights, state) for name in spec.stacks}
        self._vocabulary = Matrices(
            weights.embedding(spec.embedding_name("output"))[None], weights.exact("logit_bias")
        )
        self._emitter = Emitter(spec, state)
        self._emitting = Selection.empty(self._emitter.capacity, device)
        if spec.encoder is not None:
            self._cross_key_values = [
                weights.matrices(f"decoder.layers.{layer}.cross_attention.key_value")
                for layer in range(spec.decoder.layers)
            ]
            self._cross_targets = torch.zeros_like(state.stacks["encoder"].rows.status)
            self._sources = Selection.empty(len(self._cross_targets), device)

    def tick(self, stack: StackName, rows: int) -> None:
        if rows:
            with self._on_device():
                self.stacks[stack].tick(rows)

    def emit(self, rows: int) -> None:
        emitter, emitting = self._emitter, self._emitting
        with self._on_device():
            for first in range(0, rows, emitter.capacity):
                end = min(first + emitter.capacity, rows)
                emitting.select_emitting(self._state.stacks["decoder"].rows, first, end)
                x = self.stacks["decoder"].outputs(emitting)
                self._vocabulary.dense(x, emitting, emitter.logits, emitter.logit_rows)
                emitter.emit(emitting)

    def project_source(self, rows: int) -> None:
        if rows:
            with self._on_device():
                fields, table = self._state.stacks["encoder"].rows, self._state.source_entries
                self._sources.take_sources(fields, rows, table, self._cross_targets)
                x = self.stacks["encoder"].outputs(self._sources)
                for key_value, cache in zip(self._cross_key_values, self._entries, strict=True):
                    key_value.dense(x, self._sources, cache, self._cross_targets)

    def _on_device(self) -> torch.cuda.device_of:
        """Triton launches on the current device, whatever device its arguments are on."""
        return torch.cuda.device_of(self._entries)
