"""A passage's way through the stages of a cascade. A model served alone is a cascade of one.

Each stage cuts a text in its own way: a small model may need three clauses where a large one
takes the whole sentence. A *passage* is the least stretch of text that is made of whole parts for
every stage, and one stage writes all of it. Replies call it a segment.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from sut_runtime.jobs.costs import Tally
from sut_runtime.jobs.item import Work
from sut_runtime.jobs.sequence_output import SequenceOutput
from sut_runtime.registry.served import Stage
from sut_runtime.text.tokenizer import Span
from sut_runtime.translation.part import Part, features_of


@dataclass(eq=False)
class Version:
    """One stage's translation of a passage. It has no parts if the stage can read none of it."""

    stage: Stage
    parts: list[Part]

    @property
    def seqs(self) -> list[SequenceOutput]:
        return [seq for part in self.parts for seq in part.seqs]

    @property
    def macs(self) -> int:
        return sum(seq.macs for seq in self.seqs)

    def confidence(self) -> float | None:
        if self.stage.confidence is None:
            return None
        return round(self.stage.confidence(features_of(self.parts)), 4)


class Passage:
    def __init__(self, versions: list[Version], tolerance: float) -> None:
        """`tolerance` is the loss of chrF that a gate may expect, and still keep the passage."""
        self._versions, self._tolerance = versions, tolerance
        self.tried: list[Version] = []
        self.is_last_try = False  # no later stage can replace `version`

    @property
    def version(self) -> Version:
        """The one that is running, and in the end the translation."""
        return self.tried[-1]

    def run(self) -> Work:
        """Each stage in turn tries until its parts have no remedy left, and then may hand over."""
        for version in self._versions:
            self.is_last_try = version.stage.gate is None or self._tolerance == math.inf
            if not (self.is_last_try or self._is_worth_running(version)):
                continue
            self.tried.append(version)
            seqs = version.seqs
            while seqs:
                yield seqs
                seqs = [seq for part in version.parts for seq in part.retry()]
            if self.is_last_try or self._is_trusted(version):
                return

    def add_to(self, tally: Tally) -> None:
        """Every version that ran has cost MACs, but only the translation's tokens are counted."""
        kept, largest = self.version.seqs, self._versions[-1].seqs
        for version in self.tried:
            tally.stage_macs[version.stage.name] += version.macs
        for phase, cost in tally.costs.items():
            cost.macs += sum(s.costs[phase].macs for version in self.tried for s in version.seqs)
            cost.full_depth_macs += sum(seq.costs[phase].full_depth_macs for seq in largest)
            for seq in kept:
                cost.steps += seq.costs[phase].steps
        if kept:
            tally.stage_passages[self.version.stage.name] += 1
            tally.first_token_at = min(tally.first_token_at, *(s.first_token_at for s in kept))

    # Whether a gate looks at a stage's output does not depend on the threshold. If it did, a
    # passage could run a stage in vain at one threshold, and cost less at a higher one.

    def _is_worth_running(self, version: Version) -> bool:
        gate = version.stage.gate
        assert gate is not None
        if not version.parts:
            return False
        loss = gate.from_source(features_of(version.parts, source_only=True))
        return loss <= max(gate.judged_up_to, self._tolerance)

    def _is_trusted(self, version: Version) -> bool:
        gate, features = version.stage.gate, features_of(version.parts)
        assert gate is not None
        if any(part.needs_later_stage for part in version.parts):
            return False
        judged = gate.from_source(features) <= gate.judged_up_to
        return not judged or gate.from_output(features) <= self._tolerance


def overlapping(layers: Sequence[Sequence[Span]]) -> Iterator[tuple[Span, list[list[int]]]]:
    """Each run of spans that overlap, in order: its extent, and each layer's indices in it."""
    spans = sorted(
        (span, number, index)
        for number, layer in enumerate(layers)
        for index, span in enumerate(layer)
    )
    at = 0
    while at < len(spans):
        first, (start, end) = at, spans[at][0]
        members: list[list[int]] = [[] for _ in layers]
        while at < len(spans) and (at == first or spans[at][0][0] < end):
            span, number, index = spans[at]
            members[number].append(index)
            end, at = max(end, span[1]), at + 1
        yield (start, end), members
