"""Batches of examples, in an order that depends on the seed alone."""

import random
from collections.abc import Callable
from dataclasses import dataclass

import numpy
import torch
from torch import Tensor

from sut_runtime.text.vocabulary import END_ID, PAD_ID
from sut_runtime.training.examples import Example


@dataclass(frozen=True)
class Batch:
    source_ids: Tensor | None  # [batch, source_length]
    input_ids: Tensor  # [batch, length]
    target_ids: Tensor  # [tokens], packed like the decoder's states

    @classmethod
    def of(cls, examples: list[Example], device: torch.device) -> "Batch":
        def padded(rows: list[list[int]]) -> Tensor:
            length = max(map(len, rows))
            ids = numpy.array([r + [PAD_ID] * (length - len(r)) for r in rows], numpy.int64)
            return torch.from_numpy(ids).to(device)  # several times as fast as torch.tensor

        return cls(
            padded([example.source for example in examples]) if examples[0].source else None,
            padded([[END_ID, *example.target[:-1]] for example in examples]),
            torch.tensor([i for example in examples for i in example.target], device=device),
        )


def group_by_length(examples: list[Example], batch_tokens: int) -> list[list[Example]]:
    groups: list[list[Example]] = [[]]
    for example in sorted(examples, key=_length):
        if groups[-1] and (len(groups[-1]) + 1) * _length(example) > batch_tokens:
            groups.append([])
        groups[-1].append(example)
    return groups


def group_in_order(examples: list[Example], batch_tokens: int) -> list[list[Example]]:
    """Mixes lengths, so that each batch is a fair sample. Padding is not counted."""
    groups: list[list[Example]] = [[]]
    tokens = 0
    for example in examples:
        if groups[-1] and tokens + _length(example) > batch_tokens:
            groups.append([])
            tokens = 0
        groups[-1].append(example)
        tokens += _length(example)
    return groups


class BatchStream:
    """Endless passes over the data. `(epoch, index)` is all that a resumed run needs."""

    def __init__(
        self,
        make_epoch: Callable[[random.Random], list[Example]],
        batch_tokens: int,
        seed: int,
        position: tuple[int, int] = (0, 0),
        mix_lengths: bool = False,
    ) -> None:
        self._group = group_in_order if mix_lengths else group_by_length
        self._make_epoch, self._batch_tokens, self._seed = make_epoch, batch_tokens, seed
        self.epoch, self.index = position
        self._groups = self._shuffled_groups()

    @property
    def passes(self) -> float:
        return self.epoch + self.index / len(self._groups)

    def __next__(self) -> list[Example]:
        if self.index >= len(self._groups):
            self.epoch, self.index = self.epoch + 1, 0
            self._groups = self._shuffled_groups()
        self.index += 1
        return self._groups[self.index - 1]

    def _shuffled_groups(self) -> list[list[Example]]:
        rng = random.Random(f"{self._seed}/{self.epoch}")
        groups = self._group(self._make_epoch(rng), self._batch_tokens)
        rng.shuffle(groups)
        return groups


def _length(example: Example) -> int:
    return max(len(example.source), len(example.target))
