"""The backend's five calls."""

import torch
from torch import Tensor

from sut_kernels.interface import ReadTensor
from sut_kernels.spec import ModelSpec, StackName
from sut_kernels.state import EMITTING, State
from sut_kernels.triton_backend.emit import emit
from sut_kernels.triton_backend.product import Matrices
from sut_kernels.triton_backend.selection import Selection
from sut_kernels.triton_backend.stack import Stack
from sut_kernels.triton_backend.weights import Weights

_FEATURES = {"gelu", "gelu_tanh", "relu", "swish", "layer", "rms", "pre", "post"}
_FEATURES |= {"Sinusoids", "Relative", "BucketBias", "TopK", "Mixture"}


class TritonBackend:
    def __init__(self, spec: ModelSpec, read: ReadTensor, state: State) -> None:
        spec.require_known("the triton backend", _FEATURES)
        self._special_tokens = spec.special_tokens
        self._state, self._decoder = state, state.stacks["decoder"]
        entries, rows = self._decoder.cache.entries, len(self._decoder.rows.status)
        weights = Weights(spec, read, entries.device, entries.dtype)
        self.stacks = {name: Stack(spec, name, weights, state) for name in spec.stacks}
        self._vocabulary = Matrices(
            weights.packed(spec.embedding_name("output")), weights.exact("logit_bias")
        )
        self._logits = torch.empty(rows, spec.decoder.vocab_size, device=entries.device)
        self._emitting = Selection.empty(rows, entries.device)
        if spec.encoder is not None:
            self._cross_key_values = [
                weights.matrices(f"decoder.layers.{layer}.cross_attention.key_value")
                for layer in range(spec.decoder.layers)
            ]
            self._cross_targets = torch.zeros_like(state.stacks["encoder"].rows.status)

    def tick(self, stack: StackName, rows: int) -> None:
        if rows:
            with self._on_device():
                self.stacks[stack].tick(rows)

    def emit(self, rows: int) -> None:
        if rows:
            with self._on_device():
                self._emitting.select(self._decoder.rows, EMITTING, rows)
                logits = self._project_vocabulary(self._emitting)
                emit(self._state, self._emitting, logits, self._special_tokens)

    def project_source(self, rows: Tensor, entries: Tensor) -> None:
        if len(rows):
            with self._on_device():
                halted = Selection.of(rows)
                self._cross_targets[rows] = entries
                x = self.stacks["encoder"].outputs(halted)
                layers = zip(self._cross_key_values, self._decoder.cache.entries, strict=True)
                for key_value, cache in layers:
                    key_value.dense(x, halted, cache, self._cross_targets)

    def likeliest(self, rows: Tensor, count: int) -> tuple[Tensor, Tensor]:
        values, ids = self.log_probs(rows).topk(count, dim=1)
        return values, ids

    def log_probs(self, rows: Tensor) -> Tensor:
        if len(rows):
            with self._on_device():
                self._project_vocabulary(Selection.of(rows))
        return self._logits.index_select(0, rows).log_softmax(dim=1)

    def _project_vocabulary(self, halted: Selection) -> Tensor:
        self._vocabulary.dense(self.stacks["decoder"].outputs(halted), halted, self._logits)
        return self._logits

    def _on_device(self) -> torch.cuda.device_of:
        """Triton launches on the current device, whatever device its arguments are on."""
        return torch.cuda.device_of(self._logits)
