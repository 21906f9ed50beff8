"""An HTML page. Its text is translated where it stands, and its attributes as a file of their own.

An attribute may be in a tag that moves with its sentence. Until the attributes are translated, such
a tag is copied with a reference in place of the value.
"""

import bisect
import functools
from collections.abc import Iterator
from dataclasses import replace

from sut_runtime.engine.messages import Output
from sut_runtime.formats.document import REFERENCE, Document, Markup, Writer
from sut_runtime.formats.html.flows import ESCAPES, escape_end, read_html
from sut_runtime.formats.html.units import add_attributes, add_right_to_left, copied
from sut_runtime.formats.languages import new_direction
from sut_runtime.formats.units import Units
from sut_runtime.jobs.document import DocumentTranslation
from sut_runtime.jobs.formatted import FormattedTranslation
from sut_runtime.jobs.items import worst_finish_reason
from sut_runtime.jobs.plan import Plan
from sut_runtime.jobs.segment_part import SegmentPart
from sut_runtime.jobs.sequence_output import Costs, SequenceOutput
from sut_runtime.schema.replies import Notice, Result, Token
from sut_runtime.schema.requests import TranslateRequest
from sut_runtime.segmentation.flow import Flow
from sut_runtime.segmentation.marks import Marks
from sut_runtime.segmentation.reader import Source
from sut_runtime.segmentation.restore import Restored
from sut_runtime.segmentation.verdict import Verdict


class HtmlTranslation(DocumentTranslation):
    def __init__(self, plan: Plan, request: TranslateRequest, text: str, name: str) -> None:
        page, self._document = read_html(text), Document(text)
        add_attributes(self._document, page.attributes)
        if new_direction(plan.leg.source or "", plan.leg.target or "") == "rtl":
            add_right_to_left(self._document, page.undirected)
        self._parsed = page.parsed
        self._flows: Iterator[Flow] | None = page.flows
        self._references = [
            (
                region.start,
                region.end,
                self._document.refer(Markup(copied(region.start, region.end))),
            )
            for region in sorted(self._document.regions, key=lambda region: region.start)
        ]
        self._copier = Marks(text, [], self._references)
        super().__init__(plan, request, text, name, ESCAPES)
        self._attributes = FormattedTranslation(plan, request, Units.of(self._document), name)
        self._attribute_seqs = set(self._attributes.seqs)  # those that are not done

    @property
    def seqs(self) -> list[SequenceOutput]:
        return super().seqs + self._attributes.seqs

    def advance(self, seq: SequenceOutput) -> list[SequenceOutput]:
        if seq not in self._attribute_seqs:
            return super().advance(seq)
        following = self._attributes.advance(seq)
        self._attribute_seqs.remove(seq)
        self._attribute_seqs.update(following)
        return following

    def add_costs(self, total: Costs) -> None:
        super().add_costs(total)
        self._attributes.add_costs(total)

    @property
    def has_backlog(self) -> bool:
        return not self._attribute_seqs and super().has_backlog

    def take_text(self) -> str:
        return "" if self._attribute_seqs else super().take_text()

    def result(self) -> Result:
        result = super().result()
        if self._attributes.passages:
            own = self._attributes.result()
            result["finish_reason"] = worst_finish_reason(
                {result["finish_reason"], own["finish_reason"]}
            )
            codes = {warning["code"] for warning in result["warnings"]}
            result["warnings"] += [w for w in own["warnings"] if w["code"] not in codes]
        return result

    def _source(self, text: str) -> Source:
        """A cascade's later stages read the page again: its flows are too large to keep."""
        flows, self._flows = self._flows or read_html(text).flows, None
        return Source(text, map(self._with_references, flows), plain=False)

    def _with_references(self, flow: Flow) -> Flow:
        if not self._references or not flow.text.text:
            return flow
        extent = [*flow.text.origin(0, len(flow.text.text)), *(mark.end for mark in flow.marks)]
        start = min(extent[0], flow.marks[0].start) if flow.marks else extent[0]
        first, last = (bisect.bisect_left(self._references, (at,)) for at in (start, max(extent)))
        return replace(flow, escapes=sorted([*flow.escapes, *self._references[first:last]]))

    def _copied(self, start: int, end: int | None) -> str:
        text = self._with_values(
            self._copier.written(start, len(self._given) if end is None else end)
        )
        return text if end is None else escape_end(text)

    def _restore(self, part: SegmentPart, output: Output, verdict: Verdict) -> Restored:
        restored = super()._restore(part, output, verdict)
        return restored.with_markup(self._with_values) if self._references else restored

    def _with_values(self, markup: str) -> str:
        writer = self._values
        return REFERENCE.sub(lambda m: writer.written(self._document.markup[int(m[1])]), markup)

    @functools.cached_property
    def _values(self) -> Writer:
        writer = self._attributes.writer()
        writer.push(self._attributes.text)
        return writer

    def _input_tokens(self, seq: SequenceOutput, segment: int) -> list[Token]:
        """An attribute's tokens have no offsets."""
        tokens = super()._input_tokens(seq, segment)
        if seq in self._unplaced:
            for token in tokens:
                token["start"] = token["end"] = None
                token["text"] = seq.model.tokenizer.token_text(token["id"], "source")
        return tokens

    @functools.cached_property
    def _unplaced(self) -> set[SequenceOutput]:
        return set(self._attributes.seqs)

    def _warnings(self) -> list[Notice]:
        warnings = super()._warnings()
        if any(map(str.isalpha, self._given[self._parsed :])):
            message = f"the markup at character {self._parsed} never ends; the rest is untranslated"
            warnings.append({"code": "unfinished_markup", "message": message})
        return warnings
