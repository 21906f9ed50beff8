"""Beam search, on the host, from each hypothesis's likeliest tokens."""

from typing import NamedTuple

from sut_kernels.spec import SpecialTokens
from sut_runtime.engine.loops import ends_in_loop
from sut_runtime.engine.messages import Beam, Candidates, Output, Sequence, normalised_score


class Hypothesis(NamedTuple):
    """A last token and a link to what came before, so that branching copies nothing."""

    parent: "Hypothesis | None"
    parent_index: int  # among the hypotheses that ran with the parent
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

    def __init__(self, sequence: Sequence, beam: Beam, special: SpecialTokens) -> None:
        self._sequence, self._beam, self._special = sequence, beam, special
        self._live = [Hypothesis(None, 0, special.start, 0.0, 0, [], 0.0)]
        self._finished: list[tuple[float, Hypothesis]] = []
        self._length = 0
        self.explored: list[tuple[int, int]] = []
        # One parent can supply a whole beam, one end token, and padding.
        self.candidates_needed = max(beam.size + 2, sequence.top_logprobs)

    def advance(
        self, logprobs: list[list[float]], ids: list[list[int]], steps: list[int]
    ) -> list[Hypothesis]:
        """From a row of each for every live hypothesis, to the next ones: none at the end."""
        sequence, size, parents = self._sequence, self._beam.size, self._live
        self.explored += [(len(sequence.prompt_ids) + self._length, n) for n in steps]
        due = self._length == sequence.next_check(self._length)
        looping = due and ends_in_loop(parents[0].output().ids)
        self._length += 1
        at_limit, wanted = looping or self._length == sequence.max_tokens, sequence.top_logprobs
        rows = zip(ids, logprobs, strict=True) if wanted else ()
        top = [list(zip(i[:wanted], p[:wanted], strict=True)) for i, p in rows]
        live: list[Hypothesis] = []
        for rank, (loss, at, token, logprob) in enumerate(self._candidates(logprobs, ids)):
            node = Hypothesis(parents[at], at, token, logprob, steps[at], top[at : at + 1], -loss)
            if token != self._special.end and not at_limit:
                live.append(node)
            elif rank < size and (at_limit or len(self._finished) < size):
                score = normalised_score(node.total, self._length, self._beam.length_penalty)
                self._finished.append((score, node))
            if len(live) == size or (at_limit and rank >= size):
                break
        self._live = live
        return [] if len(self._finished) >= size else live

    def best(self) -> list[Output]:
        """By score, but a hypothesis that ended comes before any that was cut."""
        ranked = sorted(
            self._finished, key=lambda pair: (pair[1].token != self._special.end, -pair[0])
        )
        return [node.output() for _, node in ranked[: self._beam.n_best]]

    def _candidates(
        self, logprobs: list[list[float]], ids: list[list[int]]
    ) -> list[tuple[float, int, int, float]]:
        """(negated total, parent's index, token, log-probability), best first."""
        pad, end = self._special.pad, self._special.end
        banned = (pad, end) if self._length < self._sequence.min_tokens else (pad,)
        candidates = [
            (-parent.total - logprob, at, token, logprob)
            for at, parent in enumerate(self._live)
            for token, logprob in zip(ids[at], logprobs[at], strict=True)
            if token not in banned
        ]
        candidates.sort()
        return candidates
