"""Beam search, on the host, from each hypothesis's likeliest tokens."""

from typing import NamedTuple

from sut_kernels.spec import SpecialTokens
from sut_runtime.engine.loops import ends_in_loop
from sut_runtime.engine.messages import Beam, Candidates, Output, Sequence, Traces, normalised_score


class Hypothesis(NamedTuple):
    """A last token and a link to what came before, so that branching copies nothing."""

    parent: "Hypothesis | None"
    parent_index: int  # the parent's place in the beam, which gives the slot that it ran in
    token: int
    logprob: float
    steps: int
    top: list[Candidates]
    total: float

    def output(self, prompt_length: int = 0, traces: Traces | None = None) -> Output:
        path, node = [], self
        while node.parent is not None:
            path.append(node)
            node = node.parent
        output = Output()
        for position, node in enumerate(reversed(path), start=prompt_length):
            trace = [traces["decoder", node.parent_index, position]] if traces else []
            output.extend(Output([node.token], [node.logprob], [node.steps], node.top, trace))
        return output


class BeamSearch:
    """It searches as fairseq does, but the length limit cuts a hypothesis instead of ending it."""

    def __init__(self, sequence: Sequence, beam: Beam, special: SpecialTokens) -> None:
        self._sequence, self._beam, self._special = sequence, beam, special
        self._live = [Hypothesis(None, 0, special.start, 0.0, 0, [], 0.0)]
        self._finished: list[tuple[float, Hypothesis]] = []
        self._offers: dict[int, tuple[Candidates, int]] = {}
        self._length = 0
        self.failed = False  # A hypothesis's output was not finite.
        self.explored: list[tuple[int, int]] = []
        # One parent may have to supply the whole beam, after an end token and padding are skipped.
        self.candidates_needed = max(beam.size + 2, sequence.top_logprobs)

    @property
    def ready(self) -> bool:
        """Hypotheses halt at different ticks, so the beam advances only once all have offered."""
        return len(self._offers) == len(self._live)

    def offer(self, index: int, candidates: Candidates, steps: int) -> None:
        """Take in the likeliest next tokens of one live hypothesis, and the steps that it ran."""
        self._offers[index] = candidates, steps

    def advance(self) -> list[Hypothesis]:
        """Extend the beam by a token and return its live hypotheses, or none if it has ended."""
        sequence, size, parents = self._sequence, self._beam.size, self._live
        offered, steps = zip(*map(self._offers.pop, range(len(parents))), strict=True)
        self.explored += [(len(sequence.prompt_ids) + self._length, n) for n in steps]
        due = self._length == sequence.next_check(self._length)
        looping = due and ends_in_loop(parents[0].output().ids)
        self._length += 1
        at_limit, wanted = looping or self._length == sequence.max_tokens, sequence.top_logprobs
        top = [candidates[:wanted] for candidates in offered] if wanted else []
        live: list[Hypothesis] = []
        for rank, (loss, at, token, logprob) in enumerate(self._candidates(offered)):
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

    def best(self, traces: Traces) -> list[Output]:
        """Rank the hypotheses by score, but put those that ended before any that was cut."""
        self._finished.sort(key=lambda pair: (pair[1].token != self._special.end, -pair[0]))
        start = len(self._sequence.prompt_ids)
        return [node.output(start, traces) for _, node in self._finished[: self._beam.n_best]]

    def _candidates(self, offered: tuple[Candidates, ...]) -> list[tuple[float, int, int, float]]:
        """List each (negated total, parent's index, token, log-probability), the best first."""
        pad, end = self._special.pad, self._special.end
        banned = (pad, end) if self._length < self._sequence.min_tokens else (pad,)
        candidates = [
            (-parent.total - logprob, at, token, logprob)
            for at, parent in enumerate(self._live)
            for token, logprob in offered[at]
            if token not in banned
        ]
        candidates.sort()
        return candidates
