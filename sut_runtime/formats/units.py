"""A parsed file as the translator sees it: one text that holds all of its units."""

import bisect
import itertools
from collections.abc import Callable, Iterator

from sut_runtime.formats.document import REFERENCE, SEPARATOR, Document, Languages, Writer
from sut_runtime.formats.offsets import Offsets
from sut_runtime.formats.translatable import Rendered, Translatable
from sut_runtime.segmentation.flow import Flow
from sut_runtime.segmentation.mapped import Mapped
from sut_runtime.segmentation.marks import Mark
from sut_runtime.segmentation.reader import Source


class Units(Translatable):
    """Its `text` is every unit of the document, each followed by a separator."""

    keeps_copies = True  # an empty segment would leave a blank line, which ends a paragraph or cue

    def __init__(self, document: Document, text: str | None = None, language: str = "") -> None:
        """In a pivot's second leg, `text` is the first's output and `language` the file's."""
        self.document, self.escapes, self._language = document, document.escapes, language
        self.text = "".join(u.text + SEPARATOR for u in document.units) if text is None else text

    def source(self) -> Source:
        return Source(self.text, self._flows(), self.document.plain)

    def readable(self) -> str:
        return REFERENCE.sub(" ", self.text).replace(SEPARATOR, "\n")

    def places(self, starts: list[int]) -> list[str]:
        ends = list(itertools.accumulate(len(text) + 1 for text in self.text.split(SEPARATOR)))
        units = (self.document.units[bisect.bisect_right(ends, start)] for start in starts)
        return [self.document.place(unit.start) for unit in units]

    def original(self) -> Rendered:
        if self._language:  # a pivot's second leg, whose offsets are into the first leg's output
            return Rendered(self.text)
        file, extents = self.document.source, [(u.start, u.end) for u in self.document.units]
        return Rendered(file, Offsets(self.document, self.text, file, extents))

    def render(self, translation: str, languages: Languages, embedded: str) -> Rendered:
        writer = self.writer(languages)
        file = writer.push(translation)
        offsets = Offsets(self.document, translation, file, writer.spans)
        return Rendered(file, offsets, writer.warnings)

    def renderer(self, languages: Languages, embedded: str) -> Callable[[str], str]:
        return self.writer(languages).push

    def writer(self, languages: Languages) -> Writer:
        return Writer(self.document, self._language or languages.source, languages.target)

    def for_first_leg(self) -> "Units":
        return _UnwrittenUnits(self.document, self.text)

    def for_second_leg(self, translation: str, language: str) -> "Units":
        return Units(self.document, translation, language)

    def _flows(self) -> Iterator[Flow]:
        start = 0
        for text in self.text.split(SEPARATOR)[:-1]:
            yield self._flow(text, start)
            start += len(text) + 1

    def _flow(self, text: str, offset: int) -> Flow:
        edits, marks, samples = [], dict[int, Mark](), dict[int, float]()
        for match in REFERENCE.finditer(text):
            markup = self.document.markup[index := int(match[1])]
            edits.append((*match.span(), markup.reads))
            if markup.sample is not None:
                samples[offset + match.start()] = markup.sample
            if not markup.reads:
                marks[index] = Mark(offset + match.start(), offset + match.end())
                if markup.partner is not None and markup.partner in marks:
                    marks[index].pair_with(marks[markup.partner])
        return Flow(Mapped.of(text, offset).edited(edits), list(marks.values()), samples=samples)


class _UnwrittenUnits(Units):
    """In a pivot's first leg. The file is written only once it is in the target's language."""

    def render(self, translation: str, languages: Languages, embedded: str) -> Rendered:
        return Rendered(translation)
