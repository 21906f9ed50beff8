"""Teacher-forced quality and depth on the dev set."""

from dataclasses import dataclass

import torch
from torch.nn import functional

from sut_runtime.model.reference import ReferenceModel
from sut_runtime.training.batches import Batch


@dataclass(frozen=True)
class Validation:
    threshold: float
    loss: float  # nats per target token, unsmoothed
    token_accuracy: float  # given the right tokens before each; the end token counts
    line_accuracy: float  # the share of targets with every token right
    steps: list[float]  # mean per token, for each stack

    def __str__(self) -> str:
        steps = " + ".join(f"{stack:.2f}" for stack in self.steps)
        return (
            f"threshold {self.threshold:<5g}  loss {self.loss:.4f}  "
            f"tokens right {self.token_accuracy:.2%}  whole lines right {self.line_accuracy:.2%}  "
            f"steps {steps}"
        )


@torch.no_grad()
def validate(model: ReferenceModel, batches: list[Batch], threshold: float) -> Validation:
    losses, correct, whole, steps = [], [], [], []
    for batch in batches:
        output = model(batch.source_ids, batch.input_ids, threshold)
        logits = model.logits(output.decoder.states)
        losses.append(functional.cross_entropy(logits, batch.target_ids, reduction="none"))
        correct.append(logits.argmax(dim=1) == batch.target_ids)
        mask = output.decoder.mask
        whole.append(torch.ones_like(mask).masked_scatter(mask, correct[-1]).all(dim=1))
        steps.append([stack.steps for stack in filter(None, (output.encoder, output.decoder))])

    def mean(parts: list[torch.Tensor]) -> float:
        return torch.cat(parts).double().mean().item()

    by_stack = [mean(list(stack)) for stack in zip(*steps, strict=True)]
    return Validation(threshold, mean(losses), mean(correct), mean(whole), by_stack)
