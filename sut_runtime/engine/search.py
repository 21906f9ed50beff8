"""The general path: choosing tokens on the host, from rows' log-probabilities."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from sut_kernels.shapes import END_ID, PAD_ID
from sut_runtime.engine.buffers import usable_temperature
from sut_runtime.engine.loops import ends_in_loop
from sut_runtime.engine.messages import (
    Beam,
    Candidates,
    Output,
    Sampling,
    Sequence,
    normalised_score,
)


class Successor(NamedTuple):
    parent: int  # index among the hypotheses that just ran
    token: int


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

    def __init__(self, sequence: Sequence, sampling: Sampling) -> None:
        self._sequence, self._sampling = sequence, sampling
        self._uniforms = draw_uniforms(sampling, sequence.max_tokens)
        self.output = Output()

    def advance(self, log_probs: Tensor, steps: list[int]) -> list[Successor]:
        """`log_probs` is [1, vocab_size]. No successor means that the sequence has ended."""
        sequence, index = self._sequence, len(self.output.ids)
        row = log_probs[0].cpu().numpy()
        scores = self._penalised(row.astype(np.float64))
        scores[PAD_ID] = -math.inf
        if index + 1 < sequence.min_tokens:
            scores[END_ID] = -math.inf
        token = self._choose(scores, float(self._uniforms[index]))
        top = top_candidates(log_probs, sequence.top_logprobs)
        self.output.extend(Output([token], [float(row[token])], steps, top))
        ends = token == END_ID or sequence.is_cut_after(self.output.ids)
        return [] if ends else [Successor(0, token)]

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


@dataclass(frozen=True, slots=True)
class _Hypothesis:
    """A last token and a link to what came before, so that branching copies nothing."""

    parent: "_Hypothesis | None"
    token: int
    logprob: float
    steps: int
    top: list[Candidates]
    total: float

    def output(self) -> Output:
        output, node = Output(), self
        while node.parent is not None:
            output.extend(Output([node.token], [node.logprob], [node.steps], node.top))
            node = node.parent
        return output[::-1]


class BeamSearch:
    """As fairseq searches, except that the length limit cuts a hypothesis instead of ending it."""

    def __init__(self, sequence: Sequence, beam: Beam) -> None:
        self._sequence, self._beam = sequence, beam
        self._live = [_Hypothesis(None, END_ID, 0.0, 0, [], 0.0)]
        self._finished: list[tuple[float, _Hypothesis]] = []
        self._length = 0
        self.explored: list[tuple[int, int]] = []

    def advance(self, log_probs: Tensor, steps: list[int]) -> list[Successor]:
        """`log_probs` is [live hypotheses, vocab_size]."""
        size = self._beam.size
        self.explored += [(self._length, n) for n in steps]
        due = self._length == self._sequence.next_check(self._length)
        looping = due and ends_in_loop(self._live[0].output().ids)
        self._length += 1
        at_limit = looping or self._length == self._sequence.max_tokens
        top = top_candidates(log_probs, self._sequence.top_logprobs)
        successors: list[Successor] = []
        live: list[_Hypothesis] = []
        for rank, (loss, parent, token, logprob) in enumerate(self._candidates(log_probs)):
            node = _Hypothesis(
                self._live[parent], token, logprob, steps[parent], top[parent : parent + 1], -loss
            )
            if token == END_ID or at_limit:
                if rank < size and (at_limit or len(self._finished) < size):
                    score = normalised_score(node.total, self._length, self._beam.length_penalty)
                    self._finished.append((score, node))
            elif len(live) < size:
                live.append(node)
                successors.append(Successor(parent, token))
            elif rank >= size:
                break
        self._live = live
        return [] if len(self._finished) >= size else successors

    def best(self) -> list[Output]:
        """By score, but a hypothesis that ended comes before any that was cut."""
        ranked = sorted(self._finished, key=lambda pair: (pair[1].token != END_ID, -pair[0]))
        return [node.output() for _, node in ranked[: self._beam.n_best]]

    def _candidates(self, log_probs: Tensor) -> list[tuple[float, int, int, float]]:
        """(negated total, parent, token, log-probability), best first."""
        banned = (PAD_ID, END_ID) if self._length < self._sequence.min_tokens else (PAD_ID,)
        # One parent can supply a whole beam, one end token, and padding.
        rows = top_candidates(log_probs, self._beam.size + 2)
        return sorted(
            (-(self._live[parent].total + logprob), parent, token, logprob)
            for parent, row in enumerate(rows)
            for token, logprob in row
            if token not in banned
        )
