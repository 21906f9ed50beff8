"""Choosing a token on the host, from a row's log-probabilities."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from sut_kernels.spec import SpecialTokens
from sut_runtime.engine.buffers import usable_temperature
from sut_runtime.engine.messages import (
    Candidates,
    Output,
    Sampling,
    Sequence,
)


def draw_uniforms(sampling: Sampling, count: int) -> NDArray[np.float32]:
    """One per output token. The backends' `emit` and `Sampler` spend them alike."""
    return np.random.default_rng(sampling.seed).random(count, dtype=np.float32)


def top_candidates(log_probs: Tensor, count: int) -> list[Candidates]:
    """For each row; or nothing at all, if `count` is 0."""
    if count == 0:
        return []
    values, ids = log_probs.topk(min(count, log_probs.shape[1]), dim=1)
    return [list(zip(*row, strict=True)) for row in zip(ids.tolist(), values.tolist(), strict=True)]


class Sampler:
    """Greedy choice or sampling, with penalties, top-k and top-p."""

    def __init__(self, sequence: Sequence, sampling: Sampling, special: SpecialTokens) -> None:
        self._sequence, self._sampling, self._special = sequence, sampling, special
        self._uniforms = draw_uniforms(sampling, sequence.max_tokens)
        self.output = Output()

    def advance(self, log_probs: Tensor, steps: list[int]) -> int | None:
        """`log_probs` is [1, vocab_size]. Gives the next input, unless the sequence has ended."""
        sequence, index = self._sequence, len(self.output.ids)
        row = log_probs[0].cpu().numpy()
        scores = self._penalised(row.astype(np.float64))
        scores[self._special.pad] = -math.inf
        if index + 1 < sequence.min_tokens:
            scores[self._special.end] = -math.inf
        token = self._choose(scores, float(self._uniforms[index]))
        top = top_candidates(log_probs, sequence.top_logprobs)
        self.output.extend(Output([token], [float(row[token])], steps, top))
        ends = token == self._special.end or sequence.is_cut_after(self.output.ids)
        return None if ends else token

    def _penalised(self, scores: NDArray[Any]) -> NDArray[Any]:
        sampling = self._sampling
        if sampling.repetition_penalty != 1:
            # On log-probabilities, which are never positive, so a penalty always lowers them.
            scores[self._sequence.prompt_ids + self.output.ids] *= sampling.repetition_penalty
        if self.output.ids and (sampling.presence_penalty or sampling.frequency_penalty):
            ids, counts = np.unique(self.output.ids, return_counts=True)
            scores[ids] -= sampling.presence_penalty + sampling.frequency_penalty * counts
        return scores

    def _choose(self, scores: NDArray[Any], uniform: float) -> int:
        sampling = self._sampling
        if not usable_temperature(sampling.temperature):
            return int(scores.argmax())
        weights = np.exp((scores - scores.max()) / sampling.temperature)
        if sampling.top_k is not None or sampling.top_p < 1:
            kept = _likeliest(scores, sampling.top_k or len(scores))
            running = weights[kept].cumsum()
            kept = np.sort(kept[: np.searchsorted(running, sampling.top_p * running[-1]) + 1])
        else:
            kept = np.arange(len(weights))
        running = weights[kept].cumsum()
        return int(kept[np.searchsorted(running, uniform * running[-1], side="right")])


def _likeliest(scores: NDArray[Any], count: int) -> NDArray[Any]:
    """The ids of the `count` highest scores, in order."""
    count = min(count, len(scores))
    ids = np.flatnonzero(scores >= np.partition(scores, -count)[-count])
    return ids[np.argsort(-scores[ids], kind="stable")[:count]]
