"""A passage's way through the stages: which one it tries next, and where it halts.

Each stage splits a text in its own way: a small model may need three clauses where a large one
takes the whole sentence. A *passage* is the least stretch of text that is made of whole segments
for every stage, and it halts at one stage as a whole. Replies call it a segment.
"""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from sut_runtime.checkpoints.estimates import Features
from sut_runtime.jobs.features import is_broken, mean_features, output_features, source_features
from sut_runtime.jobs.sequence_output import Costs, SequenceOutput
from sut_runtime.registry.served import Stage
from sut_runtime.text.tokenizer import Span


@dataclass(eq=False)
class Part:
    """One of a stage's own segments."""

    seq: SequenceOutput
    words: int
    protected_spans: int

    @property
    def seqs(self) -> list[SequenceOutput]:
        return [self.seq]

    @property
    def done(self) -> bool:
        return all(seq.done for seq in self.seqs)

    @property
    def needs_later_stage(self) -> bool:
        """Once it is done: whether its output is not to be trusted, whatever a gate says."""
        return is_broken(self.seq)

    @functools.cached_property
    def source_features(self) -> Features:
        return source_features(self.seq, self.words, self.protected_spans)

    @functools.cached_property
    def features(self) -> Features:
        """Once it is done."""
        return {**self.source_features, **output_features(self.seq)}


AnyPart = TypeVar("AnyPart", bound=Part)


@dataclass(eq=False)
class Draft(Generic[AnyPart]):
    """One stage's translation of a passage. It has no parts if the stage can read none of it."""

    stage: Stage
    parts: list[AnyPart] = field(default_factory=list)

    @property
    def seqs(self) -> list[SequenceOutput]:
        return [seq for part in self.parts for seq in part.seqs]

    @property
    def macs(self) -> int:
        return sum(cost.macs for seq in self.seqs for cost in seq.costs.values())

    def confidence(self) -> float | None:
        if self.stage.confidence is None:
            return None
        return round(self.stage.confidence(features_of(self.parts)), 4)


def features_of(parts: Sequence[Part], *, source_only: bool = False) -> Features:
    """Their mean, in which a longer part counts for more."""
    each = [part.source_features if source_only else part.features for part in parts]
    return mean_features(each, [len(part.seq.text_ids) + 1 for part in parts])


class Passage(Generic[AnyPart]):
    """Run `draft.seqs`, and tell `advance` of each one that is done."""

    def __init__(self, span: Span, drafts: list[Draft[AnyPart]], tolerance: float) -> None:
        self.span, self.drafts, self._tolerance = span, drafts, tolerance
        self.tried: list[Draft[AnyPart]] = []
        self.halted = False  # it is certain that `draft` is the translation
        self._running = 0
        self._enter(0)

    @property
    def draft(self) -> Draft[AnyPart]:
        return self.tried[-1]

    @property
    def done(self) -> bool:
        return self.halted and all(part.done for part in self.draft.parts)

    def advance(self) -> list[SequenceOutput]:
        """The sequences to run next, if the passage has moved on."""
        self._running -= 1
        if self._running or self.halted:
            return []
        if self._is_trusted(self.draft):
            self.halted = True
            return []
        self._enter(self.drafts.index(self.draft) + 1)
        return self.draft.seqs

    def await_more(self, count: int) -> None:
        """`draft.seqs` has grown by that many."""
        self._running += count

    def add_costs(self, total: Costs) -> None:
        """Every draft that ran has cost MACs, but the tokens are those of the translation."""
        for phase, cost in total.items():
            cost.macs += sum(seq.costs[phase].macs for draft in self.tried for seq in draft.seqs)
            cost.full_depth_macs += sum(
                s.costs[phase].full_depth_macs for s in self.drafts[-1].seqs
            )
            for seq in self.draft.seqs:
                cost.steps += seq.costs[phase].steps

    def _enter(self, first: int) -> None:
        for draft in self.drafts[first:]:
            self.halted = draft.stage.gate is None or self._tolerance == math.inf
            if self.halted or self._is_worth_running(draft):
                self.tried.append(draft)
                self._running = len(draft.seqs)
                return

    # Whether a stage's output is judged does not depend on the threshold. If it did, a passage
    # could run a stage in vain at one threshold, and cost less at a higher one by skipping it.

    def _is_worth_running(self, draft: Draft[AnyPart]) -> bool:
        gate = draft.stage.gate
        assert gate is not None
        if not draft.parts:
            return False
        loss = gate.from_source(features_of(draft.parts, source_only=True))
        return loss <= max(gate.judged_up_to, self._tolerance)

    def _is_trusted(self, draft: Draft[AnyPart]) -> bool:
        gate, features = draft.stage.gate, features_of(draft.parts)
        assert gate is not None
        if any(part.needs_later_stage for part in draft.parts):
            return False
        judged = gate.from_source(features) <= gate.judged_up_to
        return not judged or gate.from_output(features) <= self._tolerance


def overlapping(layers: Sequence[Sequence[Span]]) -> Iterator[tuple[Span, list[list[int]]]]:
    """Each run of spans that overlap, in order: its extent, and each layer's indices in it."""
    spans = sorted(
        (span, layer, index) for layer, own in enumerate(layers) for index, span in enumerate(own)
    )
    at = 0
    while at < len(spans):
        first, (start, end) = at, spans[at][0]
        members: list[list[int]] = [[] for _ in layers]
        while at < len(spans) and (at == first or spans[at][0][0] < end):
            span, layer, index = spans[at]
            members[layer].append(index)
            end, at = max(end, span[1]), at + 1
        yield (start, end), members
