"""The whole model as a plain module over padded batches."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from sut_kernels.features import BASELINE, require_known
from sut_kernels.spec import ModelSpec, StackName
from sut_kernels.tensors import tensor_shapes
from sut_runtime.model.rows import by_rows
from sut_runtime.model.stack import Stack, StackOutput


@dataclass(frozen=True)
class ModelOutput:
    encoder: StackOutput | None
    decoder: StackOutput


class ReferenceModel(nn.Module):
    """Any spec as a module. Its state dict has exactly the tensors of `tensor_shapes(spec)`."""

    def __init__(self, spec: ModelSpec, dropout: float = 0.0, *, fused: bool = False) -> None:
        """A `fused` model uses the C++ training kernels where it can. It needs float32 on a CPU."""
        super().__init__()
        require_known(spec, "the reference model", BASELINE)
        self.spec = spec
        self.embeddings = nn.ParameterDict()
        for name, size in tensor_shapes(spec).items():
            group, _, role = name.partition(".")
            if group == "embeddings":
                self.embeddings[role] = nn.Parameter(torch.randn(size) * size[1] ** -0.5)
        self.logit_bias = None
        if spec.logit_bias:
            self.logit_bias = nn.Parameter(torch.zeros(1, spec.decoder.vocab_size))
        self.encoder = None if spec.encoder is None else Stack(spec, "encoder", dropout, fused)
        self.decoder = Stack(spec, "decoder", dropout, fused)

    def forward(
        self,
        source_ids: Tensor | None,  # [batch, source_length], padded on the right
        input_ids: Tensor,  # [batch, length], the start token first, padded on the right
        thresholds: Tensor | float = 1.0,  # one, or [batch]
        max_steps: int | None = None,
        softness: float = 0.0,  # for training; see Stack.forward
        prompt_length: int = 0,  # with exits, the positions before this one run every loop
    ) -> ModelOutput:
        if not (isinstance(thresholds, Tensor) or 0 <= thresholds <= 1):
            raise ValueError("a threshold is from 0 to 1")
        if max_steps is not None and max_steps < 1:
            raise ValueError("max_steps is at least 1")
        thresholds = torch.as_tensor(thresholds, dtype=torch.float64, device=input_ids.device)
        thresholds = thresholds.expand(len(input_ids))
        encoded = None
        if self.encoder is not None:
            if source_ids is None or len(source_ids) != len(input_ids):
                raise ValueError("a translator needs a source for each row of input_ids")
            source = self._embed("encoder", source_ids)
            encoded = self.encoder(*source, thresholds, max_steps, None, softness)
        target = self._embed("decoder", input_ids)
        decoded = self.decoder(*target, thresholds, max_steps, encoded, softness, prompt_length)
        return ModelOutput(encoded, decoded)

    def logits(self, states: Tensor) -> Tensor:
        table = self.get_parameter(self.spec.embedding_name("output"))
        logits = by_rows(functional.linear, states, table)
        return logits if self.logit_bias is None else logits + self.logit_bias

    def _embed(self, stack: StackName, ids: Tensor) -> tuple[Tensor, Tensor]:
        pad = self.spec.special_tokens.pad
        mask = ids != (-1 if pad is None else pad)
        mask[:, 0] = True  # some families start the decoder with the padding token
        table = self.get_parameter(self.spec.embedding_name(stack))
        return functional.embedding(ids[mask], table), mask
