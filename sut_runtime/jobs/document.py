"""A text to translate as a document of many segments, which is put together again in order."""

import functools
import itertools
from collections.abc import Callable
from dataclasses import replace
from weakref import WeakKeyDictionary

from sut_runtime.engine.messages import Output
from sut_runtime.errors import InvalidValueError
from sut_runtime.jobs.attempt import AttemptMaker
from sut_runtime.jobs.foreign_lines import ForeignLines
from sut_runtime.jobs.passage import Draft, Passage, overlapping
from sut_runtime.jobs.plan import Plan, Planner
from sut_runtime.jobs.prepared_terms import PreparedTerms
from sut_runtime.jobs.segment_part import WARNINGS, SegmentPart
from sut_runtime.jobs.sequence_output import SequenceOutput
from sut_runtime.jobs.translation import Translation
from sut_runtime.schema.replies import Alternative, Notice, Result
from sut_runtime.schema.requests import TranslateRequest
from sut_runtime.segmentation.flow import Flow
from sut_runtime.segmentation.glossary import Glossary
from sut_runtime.segmentation.mapped import Mapped
from sut_runtime.segmentation.reader import Source
from sut_runtime.segmentation.restore import Escapes, Restored, Restorer
from sut_runtime.segmentation.verdict import Verdict
from sut_runtime.text.language_tags import parse_tag
from sut_runtime.text.tokenizer import Span

_RESTART = "… "
_PARTS_PER_TAKE = 16  # a stream's text is put together on the server's event loop

_glossaries: WeakKeyDictionary[Plan, Glossary] = WeakKeyDictionary()  # a request's texts share one


class DocumentTranslation(Translation[SegmentPart]):
    """Its segments run as one batch, and its text becomes final in order. This is plain text."""

    def __init__(
        self,
        plan: Plan,
        request: TranslateRequest,
        text: str,
        name: str,
        escapes: Escapes | None = None,
    ) -> None:
        self._check: Callable[[], None] = plan.bounds.check
        glossary = glossary_of(plan, request)
        self._foreign = ForeignLines(plan, request, text)
        by_stage = []
        for planner in plan.planners:
            source = replace(self._source(text), skips=self._foreign.test)
            by_stage.append(_read(planner, request, source, name, glossary, escapes or {}))
        spans = [[(part.segment.start, part.segment.end) for part in own] for own in by_stage]
        passages = []
        for span, members in overlapping(spans):
            self._check()
            drafts = [
                Draft(planner.stage, [parts[index] for index in indices])
                for planner, parts, indices in zip(plan.planners, by_stage, members, strict=True)
            ]
            passages.append(Passage(span, drafts, plan.tolerance))
        super().__init__(plan, text, passages)
        self._unchecked = {part.seq: part for own in by_stage for part in own}
        # A sentence that is begun and then given up would spoil a file or a page.
        self._streams_words = escapes is None
        self._parts: list[SegmentPart] = []  # of the first passages, as far as all have halted
        self._halted = 0  # the number of those passages
        self._next_part = 0  # the first that has not been taken whole
        self._begun = ""  # what has been taken of it, with the text that is copied before it
        self._gather_parts()

    def advance(self, seq: SequenceOutput) -> list[SequenceOutput]:
        again: list[SequenceOutput] = []
        if (part := self._unchecked.pop(seq, None)) is not None and (again := part.check()):
            self._unchecked[part.seq] = part
            self._await_also(seq, again)
        following = super().advance(seq)
        self._gather_parts()
        return again + following

    @functools.cached_property
    def text(self) -> str:
        return self._joined([self._text_of(part) for part in self._parts])

    @property
    def has_backlog(self) -> bool:
        return self._next_part < len(self._parts) and self._parts[self._next_part].done

    def take_text(self) -> str:
        news: list[str] = []
        while self.has_backlog:
            if len(news) == _PARTS_PER_TAKE:
                return "".join(news)
            part, before = self._parts[self._next_part], self._before(self._next_part)
            if not self._restored(part).text.startswith(sent := self._begun[len(before) :]):
                part.false_start = sent + _RESTART
            news.append((before + self._text_of(part))[len(self._begun) :])
            self._next_part, self._begun = self._next_part + 1, ""
        begun = ""
        if self._next_part == len(self._parts):
            begun = self._before(self._next_part) if self._halted == len(self.passages) else ""
        elif self._streams_words:
            begun = self._before(self._next_part) + self._parts[self._next_part].beginning
        if begun.startswith(self._begun):
            news.append(begun[len(self._begun) :])
            self._begun = begun
        return "".join(news)

    def result(self) -> Result:
        result = super().result()
        if self._request.n_best > 1:
            ranks = max((len(part.hypotheses()) for part in self._parts), default=0)
            ranks = min(ranks, self._request.n_best)
            result["alternatives"] = [self._alternative(rank) for rank in range(1, ranks)]
        return result

    def _source(self, text: str) -> Source:
        return Source(text, [Flow(Mapped.of(text), [])], plain=True)

    def _copied(self, start: int, end: int | None) -> str:
        """Source that lies between two segments, or with no `end` after the last."""
        return self._given[start:end]

    def _gather_parts(self) -> None:
        while self._halted < len(self.passages) and self.passages[self._halted].halted:
            self._parts += self.passages[self._halted].draft.parts
            self._halted += 1

    def _part_spans(self) -> list[Span]:
        spans, end = [], 0
        for index, part in enumerate(self._parts):
            start = end + len(self._before(index))
            end = start + len(self._text_of(part))
            spans.append((start, end))
        return spans

    def _passage_spans(self) -> list[Span]:
        spans, located = iter(self._part_spans()), []
        for passage in self._written:
            parts, (source_start, source_end) = passage.draft.parts, passage.span
            own = list(itertools.islice(spans, len(parts)))
            # Another stage may have read further than this one. What this one left is copied.
            before, after = (
                parts[0].segment.start - source_start,
                source_end - parts[-1].segment.end,
            )
            located.append((own[0][0] - before, own[-1][1] + after))
        return located

    def _output_spans(self) -> dict[SequenceOutput, list[Span | None]]:
        located = {}
        for part, (offset, _) in zip(self._parts, self._part_spans(), strict=True):
            spans = self._restored(part).locate(part.seq.detokenizer.spans)
            offset += len(part.false_start)
            located[part.seq] = [s and (offset + s[0], offset + s[1]) for s in spans]
        return located

    def _warnings(self) -> list[Notice]:
        """One of each kind, which names the first few places."""
        places: dict[str, list[int]] = {}
        for part in self._parts:
            for code in part.warnings(self._restored(part)):
                places.setdefault(code, []).append(part.segment.start)
        placed = [self._placed_warning(code, WARNINGS[code], at) for code, at in places.items()]
        if self._foreign.starts:
            message, starts = self._foreign.message, self._foreign.starts
            placed.append(self._placed_warning("foreign_language", message, starts))
        return super()._warnings() + placed

    def _before(self, index: int) -> str:
        """The source between a part and the one before it. After the last part, the rest."""
        start = self._parts[index - 1].segment.end if index else 0
        end = self._parts[index].segment.start if index < len(self._parts) else None
        if index and end == start:
            return self._parts[index].maker.restorer.joint(self._given[start - 1])
        return self._copied(start, end)

    def _joined(self, texts: list[str]) -> str:
        return "".join(self._before(index) + text for index, text in enumerate([*texts, ""]))

    def _text_of(self, part: SegmentPart) -> str:
        return part.false_start + self._restored(part).text

    def _restored(self, part: SegmentPart) -> Restored:
        if part.restored is None:
            part.restored = self._restore(part, *part.attempt.judged[0])
        return part.restored

    def _restore(self, part: SegmentPart, output: Output, verdict: Verdict) -> Restored:
        self._check()
        return part.restore(verdict)

    def _alternative(self, rank: int) -> Alternative:
        """Each segment's hypothesis of that rank, or its last."""
        chosen = [(part, *part.hypotheses()[: rank + 1][-1]) for part in self._parts]
        texts, outputs = [self._restore(*own).text for own in chosen], [own[1] for own in chosen]
        return {"text": self._joined(texts), "score": self._score(outputs)}


def glossary_of(plan: Plan, request: TranslateRequest) -> Glossary | None:
    if isinstance(request.glossary, str):
        raise InvalidValueError(
            f"there is no glossary {request.glossary[:80]!a}; give its terms, as an object",
            "glossary",
        )
    if isinstance(request.glossary, PreparedTerms):
        return request.glossary.glossary
    if request.glossary and plan not in _glossaries:
        _glossaries[plan] = Glossary(request.glossary)
    return _glossaries[plan] if request.glossary else None


def _read(
    planner: Planner,
    request: TranslateRequest,
    source: Source,
    name: str,
    glossary: Glossary | None,
    escapes: Escapes,
) -> list[SegmentPart]:
    """One stage's segments."""
    stage = planner.stage
    assert stage.source is not None
    assert stage.target is not None
    reader = stage.model.reader
    restorer = Restorer(reader.coverage, stage.target, escapes)
    maker = AttemptMaker(planner, request, name, restorer)
    languages = _regional(stage.source, request.source), _regional(stage.target, request.target)
    clauses = reader.read(source, languages, glossary, planner.bounds.check)
    return [SegmentPart.of(clause, maker) for clause in clauses]


def _regional(served: str, asked: str | None) -> str:
    """A model's `de` also serves `de-CH`, whose numbers have other separators."""
    return asked if asked and parse_tag(asked).language == parse_tag(served).language else served
