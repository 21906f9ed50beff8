"""Cutting a text into passages, for every stage at once."""

from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from sut_runtime.formats.translatable import Translatable
from sut_runtime.jobs.planner import Plan, Planner
from sut_runtime.schema.requests import TranslateRequest
from sut_runtime.segmentation.glossary import Glossary
from sut_runtime.segmentation.reader import Clause
from sut_runtime.segmentation.restore import Restorer
from sut_runtime.text.language_tags import parse_tag
from sut_runtime.text.tokenizer import Span
from sut_runtime.translation.attempt import AttemptMaker
from sut_runtime.translation.clause import ClausePart
from sut_runtime.translation.foreign_lines import ForeignLines
from sut_runtime.translation.part import Part
from sut_runtime.translation.passage import Passage, Version, overlapping
from sut_runtime.translation.raw import RawPart


class _Unplanned(NamedTuple):
    """A clause beyond the job's window. It has passed the limits, and is planned again in turn."""

    span: Span
    clause: Clause
    maker: AttemptMaker

    def plan(self) -> Part:
        return ClausePart(self.clause, self.maker, is_counted=False)


class CutText:
    def __init__(
        self,
        plan: Plan,
        request: TranslateRequest,
        document: Translatable,
        glossary: Glossary | None,
        name: str,
    ) -> None:
        self._plan, self._request, self._name = plan, request, name
        self.foreign_lines = ForeignLines(plan, request, document)
        self._by_stage = [deque(self._cut(p, document, glossary)) for p in plan.planners]
        # For each passage: its span, and how many parts it has for each stage.
        self._passages: list[tuple[Span, tuple[int, ...]]] = []
        for span, members in overlapping([[p.span for p in parts] for parts in self._by_stage]):
            plan.bounds.check()
            self._passages.append((span, tuple(map(len, members))))

    def __len__(self) -> int:
        return len(self._passages)

    def take_passages(self) -> Iterator[tuple[Span, Passage]]:
        """In order. Each is made only when it is asked for, and is not kept here."""
        for span, counts in self._passages:
            versions = []
            for planner, waiting, count in zip(
                self._plan.planners, self._by_stage, counts, strict=True
            ):
                taken = (waiting.popleft() for _ in range(count))
                parts = [part.plan() if isinstance(part, _Unplanned) else part for part in taken]
                versions.append(Version(planner.stage, parts))
            yield span, Passage(versions, self._plan.tolerance)

    def _cut(
        self, planner: Planner, document: Translatable, glossary: Glossary | None
    ) -> Iterator[Part | _Unplanned]:
        request, stage = self._request, planner.stage
        if request.raw:
            # A task's model would make up an answer to a blank text.
            if document.text.strip() or not stage.model.is_task:
                yield RawPart(planner, request, document.text, self._name)
            return
        assert stage.source is not None
        assert stage.target is not None
        reader = stage.model.reader
        restorer = Restorer(reader.coverage, stage.target, document.escapes)
        maker = AttemptMaker(planner, request, self._name, restorer)
        languages = _regional(stage.source, request.source), _regional(stage.target, request.target)
        source = replace(document.source(), skips=self.foreign_lines.test)
        for clause in reader.read(source, languages, glossary):
            part = ClausePart(clause, maker, is_counted=True)
            is_due = planner.sequences <= self._plan.window
            yield part if is_due else _Unplanned(part.span, clause, maker)


def _regional(served: str, asked: str | None) -> str:
    """A model's `de` also serves `de-CH`, whose numbers have other separators."""
    return asked if asked and parse_tag(asked).language == parse_tag(served).language else served
