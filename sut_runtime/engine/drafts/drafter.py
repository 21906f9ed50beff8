"""Decides which sequences get proposals in an iteration, and counts those that were kept."""

from collections.abc import Container
from dataclasses import dataclass, field

from sut_kernels.spec import ModelSpec
from sut_runtime.engine.admission import Active
from sut_runtime.engine.drafts.draft_model import Context, DraftModel
from sut_runtime.engine.drafts.lookup import Lookup
from sut_runtime.engine.drafts.payoff import (
    ROW_TIME,
    KeepRate,
    best_count,
    draft_tick_time,
    expert_time,
)
from sut_runtime.engine.drafts.proposal import Proposal
from sut_runtime.engine.outputs import Outputs
from sut_runtime.engine.policy import Policy
from sut_runtime.model.macs import MacCounter

_FROM_MODEL = 0  # Any other source of proposals is a lookup, known by the length of its match.
_PRIOR_RATES = {_FROM_MODEL: 0.8, 2: 0.35, 4: 0.7}
_LEAST_SPEED = 1.05  # A smaller gain would be lost to the host's own work.
_HORIZON = 128  # how many more tokens a sequence is assumed to make, at most


@dataclass(eq=False, slots=True)
class _Drafted:
    context: Context
    lookup: Lookup | None  # A translation with no hint seldom repeats anything.
    rates: dict[int, KeepRate] = field(default_factory=dict)  # by source

    def rate(self, source: int) -> KeepRate:
        return self.rates.get(source) or self.rates.setdefault(
            source, KeepRate(_PRIOR_RATES[source])
        )


class Drafter:
    def __init__(
        self, spec: ModelSpec, policy: Policy, outputs: Outputs, model: DraftModel | None
    ) -> None:
        self._spec, self._free_rows, self._outputs, self.model = (
            spec,
            policy.free_rows,
            outputs,
            model,
        )
        self._model_time = draft_tick_time(model.spec, spec, policy) if model else 0.0
        self._expert_time = expert_time(spec)
        self._drafted: dict[Active, _Drafted] = {}
        self._lenient = 0

    def add(self, active: Active) -> None:
        inputs = active.sequence.known_ids(self._spec.special_tokens.start)
        known = self.model.reusable(active) if self.model else 0
        hint = active.sequence.hint_ids
        lookup = Lookup(hint) if hint or self._spec.encoder is None else None
        self._drafted[active] = _Drafted(Context(active, inputs, known), lookup)
        self._lenient += active.leniency > 0

    def remove(self, active: Active) -> None:
        del self._drafted[active]
        self._lenient -= active.leniency > 0

    def may_propose(self, running: int) -> bool:
        """At threshold 1, drafts pay only while a tick has room for more rows at almost no cost."""
        return bool(self._lenient or (self._drafted and 2 * running <= self._free_rows))

    def choose(
        self, running: int, resting: Container[int]
    ) -> dict[Active, tuple[int, int, list[int]]]:
        """For each sequence that is worth it: the source, the count, and any tokens looked up."""
        rows, chosen = max(self._free_rows // running, 1), {}
        for active, drafted in self._drafted.items():
            if (
                (rows > 1 or active.leniency)
                and active.is_searching
                and active.seq_slots[0] not in resting
                and (active.guide is None or active.guide.has_choice)
            ):
                inputs = drafted.context.inputs
                inputs += self._outputs.tokens(active, len(inputs) - 1)
                if choice := self._best(drafted, min(rows, active.positions - len(inputs) + 1)):
                    chosen[active] = choice
        return chosen

    def propose(self, running: int, resting: Container[int]) -> list[Proposal]:
        chosen, proposals = self.choose(running, resting), []
        counts = {self._drafted[a].context: n for a, (source, n, _) in chosen.items() if not source}
        from_model = self.model.propose(counts) if self.model and counts else {}
        for active, (source, count, looked_up) in chosen.items():
            context, ends = self._drafted[active].context, self._spec.special_tokens.ends
            tokens = list[int]()
            for token in looked_up[:count] if source else from_model.get(context, ()):
                if active.guide and not active.guide.propose(active.made + len(tokens), token):
                    break
                tokens.append(min(token, self._spec.decoder.vocab_size - 1))
                if token in ends:
                    break
            if tokens:
                proposals.append(Proposal.of(active, source, context.inputs[-1], tokens, ends))
        return proposals

    def settle(self, proposal: Proposal) -> None:
        """Once its rows have emitted, keep its first tokens, and count what the rest cost."""
        kept, length = proposal.settle(self._outputs, self._spec.special_tokens.ends)
        (active, source, position, tokens, inputs), sequence = proposal, proposal.active.sequence
        if source is None:
            return
        drafted, work, first = self._drafted[active], active.draft_work, active.made - length
        drafted.rate(source).add(kept, len(tokens))
        drafted.context.known = min(drafted.context.known, position + length)
        work.proposed += len(tokens)
        work.kept += range(first, first + kept)
        if length < len(inputs):
            rejected = range(position + length, position + len(inputs))
            counter = MacCounter(self._spec, len(sequence.source_ids), None, active.shortlists)
            work.macs += counter.decoder(
                [(at, self._spec.decoder.steps) for at in rejected], logits=True
            )

    def _best(self, drafted: _Drafted, rows: int) -> tuple[int, int, list[int]] | None:
        """Choose the source and the count that should make the most tokens in a given time."""
        context, is_lenient = drafted.context, drafted.context.active.leniency > 0
        if (most := rows - (not is_lenient)) < 1:
            return None
        options = []
        if self.model is not None:
            rate = drafted.rate(_FROM_MODEL).estimate()
            time = self._model_time + self._expert_time
            speed, count = best_count(rate, most, time, is_lenient=is_lenient)
            if is_lenient:
                return _FROM_MODEL, count, []
            if self._is_worth_catching_up(context, speed):
                options.append((speed, _FROM_MODEL, count, list[int]()))
        if drafted.lookup is not None:
            length, found = drafted.lookup.find(context.inputs, most)
            if found:
                rate = drafted.rate(length).estimate()
                time = ROW_TIME + self._expert_time
                speed, count = best_count(rate, len(found), time, is_lenient=False)
                options.append((speed, length, count, found))
        best = max(options, default=None)
        return best[1:] if best and best[0] >= _LEAST_SPEED else None

    def _is_worth_catching_up(self, context: Context, speed: float) -> bool:
        """Whether the tokens still to come can repay the draft's reading of those so far."""
        active, source = context.active, len(context.active.sequence.source_ids)
        unread = len(context.inputs) - 1 - context.known + (0 if context.positions else source)
        expected = min(active.sequence.max_tokens, source or active.made + _HORIZON)
        saved = max(expected - active.made, self._free_rows) * (1 - 1 / speed)
        return saved > unread * self._model_time / self._free_rows
