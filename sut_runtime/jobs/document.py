"""A text to translate as a document of many segments, which is put together again in order."""

import functools
import itertools
from collections.abc import Callable
from weakref import WeakKeyDictionary

from sut_runtime.documents.flow import Flow
from sut_runtime.documents.glossary import Glossary
from sut_runtime.documents.mapped import Mapped
from sut_runtime.documents.reader import Source
from sut_runtime.documents.restore import Escapes, Restored, Restorer
from sut_runtime.engine.messages import Output
from sut_runtime.errors import InvalidValueError
from sut_runtime.jobs.passage import Draft, Passage, overlapping
from sut_runtime.jobs.plan import Plan, Planner
from sut_runtime.jobs.prepared_terms import PreparedTerms
from sut_runtime.jobs.replies import Alternative, Notice, Result
from sut_runtime.jobs.requests import TranslateRequest
from sut_runtime.jobs.segment_part import WARNINGS, PartMaker, SegmentPart
from sut_runtime.jobs.sequence_output import SequenceOutput
from sut_runtime.jobs.translation import Translation
from sut_runtime.text.tokenizer import Detokenizer, Span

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
        by_stage = [
            _read(planner, request, self._source(text), name, glossary, escapes or {})
            for planner in plan.planners
        ]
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
        self._unchecked = {part.seq: part for own in by_stage for part in own if part.unchecked}
        self._parts: list[SegmentPart] = []  # of the first passages, as far as all have halted
        self._halted = 0  # the number of those passages
        self._next_part = 0  # the first that has not been taken whole
        self._taken = 0  # characters of it, with the text that is copied before it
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
        return self._joined([self._restored(part).text for part in self._parts])

    @property
    def has_backlog(self) -> bool:
        return self._next_part < len(self._parts) and self._parts[self._next_part].done

    def take_text(self) -> str:
        news: list[str] = []
        while self.has_backlog:
            if len(news) == _PARTS_PER_TAKE:
                return "".join(news)
            restored = self._restored(self._parts[self._next_part])
            news.append((self._before(self._next_part) + restored.text)[self._taken :])
            self._next_part, self._taken = self._next_part + 1, 0
        begun = ""
        if self._next_part == len(self._parts):
            begun = self._before(self._next_part) if self._halted == len(self.passages) else ""
        elif not (part := self._parts[self._next_part]).unchecked:
            begun = self._before(self._next_part)
            begun += part.maker.restorer.beginning(part.segment, part.seq.text)
        news.append(begun[self._taken :])
        self._taken = len(begun)
        return "".join(news)

    def result(self) -> Result:
        result = super().result()
        if self._request.n_best > 1:
            ranks = max((len(part.seq.runners_up) for part in self._parts), default=0)
            result["alternatives"] = [self._alternative(rank) for rank in range(ranks)]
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
            end = start + len(self._restored(part).text)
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
            located[part.seq] = [s and (offset + s[0], offset + s[1]) for s in spans]
        return located

    def _warnings(self) -> list[Notice]:
        """One of each kind, which names the first few places."""
        places: dict[str, list[int]] = {}
        for part in self._parts:
            for code in part.faults(self._restored(part)):
                places.setdefault(code, []).append(part.segment.start)
        placed = [self._placed_warning(code, WARNINGS[code], at) for code, at in places.items()]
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

    def _restored(self, part: SegmentPart) -> Restored:
        if part.restored is None:
            part.restored = self._restore(part, part.seq.output, part.seq.detokenizer)
        return part.restored

    def _restore(self, part: SegmentPart, output: Output, detokenizer: Detokenizer) -> Restored:
        self._check()
        return part.restore(output, detokenizer)

    def _alternative(self, rank: int) -> Alternative:
        """Each segment's hypothesis of that rank, or its last."""
        outputs, texts = [], []
        for part in self._parts:
            output = [part.seq.output, *part.seq.runners_up[: rank + 1]][-1]
            detokenizer = part.seq.model.reader.placeholders.detokenizer()
            for token_id in output.ids:
                detokenizer.push(token_id)
            detokenizer.finish()
            outputs.append(output)
            texts.append(self._restore(part, output, detokenizer).text)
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
    maker = PartMaker(planner, request, name, Restorer(reader.coverage, stage.target, escapes))
    return [
        maker.part(c) for c in reader.read(source, stage.source, glossary, planner.bounds.check)
    ]
