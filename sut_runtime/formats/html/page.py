"""An HTML page. Its text is translated where it stands, and its attributes as an embedded text.

An attribute may be in a tag that moves with its sentence. So every tag is copied with a reference
in place of each value, and the translated values are put in when the page is rendered.
"""

import bisect
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from sut_runtime.budget import check_caller
from sut_runtime.formats.document import REFERENCE, Document, Languages, Markup
from sut_runtime.formats.html.flows import ESCAPES, Page, escape_end, read_html
from sut_runtime.formats.html.units import add_attributes, add_flow, add_right_to_left, copied
from sut_runtime.formats.languages import new_direction
from sut_runtime.formats.translatable import Rendered, Translatable
from sut_runtime.formats.units import Units
from sut_runtime.segmentation.flow import Flow
from sut_runtime.segmentation.mapped import Mapped
from sut_runtime.segmentation.marks import Marks
from sut_runtime.segmentation.reader import Source
from sut_runtime.text.tokenizer import Span


class HtmlPage(Translatable):
    escapes = ESCAPES
    embedded: Units

    def __init__(self, text: str, languages: Languages | None = None) -> None:
        page, values = _read(text, languages)
        self.text, self.embedded, self._attributes = text, Units(values), page.attributes
        self._unread_flows: Iterator[Flow] | None = page.flows
        extents = sorted((region.start, region.end) for region in values.regions)
        self._references = [(*span, values.refer(Markup(copied(*span)))) for span in extents]
        self._copier = Marks(text, [], self._references)
        self.warnings = _warnings(text, page)

    def source(self) -> Source:
        return Source(self.text, map(self._with_references, self._flows()), plain=False)

    def readable(self) -> str:
        texts = []
        for flow in self._flows():
            check_caller()
            texts.append(flow.text.text)
        texts += (self.text[a.start : a.end] for a in self._attributes if "lang" not in a.name)
        return "\n".join(filter(str.strip, texts))

    def copied(self, start: int, end: int | None) -> str:
        if end is None:
            return self._copier.written(start, len(self.text))
        return escape_end(self._copier.written(start, end))

    def render(self, translation: str, languages: Languages, embedded: str) -> Rendered:
        page = Mapped.of(translation).sub(REFERENCE, self._values(languages, embedded))

        def locate(span: Span) -> Span:
            start, end = (bisect.bisect_left(page.starts, offset) for offset in span)
            return start, end

        return Rendered(page.text, locate)

    def renderer(self, languages: Languages, embedded: str) -> Callable[[str], str]:
        value_of = self._values(languages, embedded)
        return lambda translation: REFERENCE.sub(value_of, translation)

    def _values(self, languages: Languages, embedded: str) -> Callable[[Any], str]:
        """A function from a match of a reference to the translated value that it stands for."""
        writer = self.embedded.writer(languages)
        writer.push(embedded)
        return lambda match: writer.written(writer.document.markup[int(match[1])])

    def _flows(self) -> Iterator[Flow]:
        """A second reader parses the page again, since its flows are too large to keep."""
        flows, self._unread_flows = self._unread_flows or read_html(self.text).flows, None
        return flows

    def _with_references(self, flow: Flow) -> Flow:
        if not self._references or not flow.text.text:
            return flow
        extent = [*flow.text.origin(0, len(flow.text.text)), *(mark.end for mark in flow.marks)]
        start = min(extent[0], flow.marks[0].start) if flow.marks else extent[0]
        first, last = (bisect.bisect_left(self._references, (at,)) for at in (start, max(extent)))
        return replace(flow, escapes=sorted([*flow.escapes, *self._references[first:last]]))


parse = HtmlPage


def parse_units(text: str, languages: Languages | None) -> Document:
    page, document = _read(text, languages)
    document.warnings |= _warnings(text, page)
    for flow in page.flows:
        if flow.text.text.strip():
            add_flow(document, flow)
    return document


def _read(text: str, languages: Languages | None) -> tuple[Page, Document]:
    """Return the page, and a document of its attributes."""
    page, values = read_html(text), Document(text)
    add_attributes(values, page.attributes)
    if languages and new_direction(*languages) == "rtl":
        add_right_to_left(values, page.undirected)
    return page, values


def _warnings(text: str, page: Page) -> dict[str, str]:
    message = f"the markup at character {page.parsed} never ends; the rest is untranslated"
    return {"unfinished_markup": message} if any(map(str.isalpha, text[page.parsed :])) else {}
