"""The whole model as a plain module over padded batches."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from sut_kernels.shapes import PAD_ID, ModelShape, StackName
from sut_runtime.model.rows import by_rows
from sut_runtime.model.stack import Stack, StackOutput


@dataclass(frozen=True)
class ModelOutput:
    encoder: StackOutput | None
    decoder: StackOutput


class ReferenceModel(nn.Module):
    """Its state dict holds exactly the tensors that `shape.tensors()` lists."""

    def __init__(self, shape: ModelShape, dropout: float = 0.0) -> None:
        super().__init__()
        self.shape = shape
        self.embeddings = nn.ParameterDict()
        for name, size in shape.tensors().items():
            group, _, role = name.partition(".")
            if group == "embeddings":
                self.embeddings[role] = nn.Parameter(torch.randn(size) * size[1] ** -0.5)
        self.encoder = None if shape.encoder is None else Stack(shape, "encoder", dropout)
        self.decoder = Stack(shape, "decoder", dropout)

    def forward(
        self,
        source_ids: Tensor | None,  # [batch, source_length], PAD_ID on the right
        input_ids: Tensor,  # [batch, length], END_ID first, PAD_ID on the right
        thresholds: Tensor | float = 1.0,  # one, or [batch]
        max_steps: int | None = None,
        softness: float = 0.0,  # for training; see Stack.forward
    ) -> ModelOutput:
        thresholds = torch.as_tensor(thresholds, dtype=torch.float64, device=input_ids.device)
        thresholds = thresholds.expand(len(input_ids))
        encoded = None
        if self.encoder is not None:
            assert source_ids is not None
            source = self._embed("encoder", source_ids)
            encoded = self.encoder(*source, thresholds, max_steps, None, softness)
        target = self._embed("decoder", input_ids)
        decoded = self.decoder(*target, thresholds, max_steps, encoded, softness)
        return ModelOutput(encoded, decoded)

    def logits(self, states: Tensor) -> Tensor:
        table = self.get_parameter(self.shape.embedding_name("output"))
        return by_rows(functional.linear, states, table)

    def _embed(self, stack: StackName, ids: Tensor) -> tuple[Tensor, Tensor]:
        mask = ids != PAD_ID
        table = self.get_parameter(self.shape.embedding_name(stack))
        return functional.embedding(ids[mask], table), mask
