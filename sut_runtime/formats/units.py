"""A document's units as one text, which is what goes through the translator."""

from collections.abc import Iterator

from sut_runtime.formats.document import REFERENCE, SEPARATOR, Document
from sut_runtime.segmentation.flow import Flow
from sut_runtime.segmentation.mapped import Mapped
from sut_runtime.segmentation.marks import Mark
from sut_runtime.segmentation.reader import Source


class Units(str):
    """Every unit, each followed by a separator: as parsed, or translated into a pivot language."""

    document: Document
    language: str | None  # of the document's source, once the units are in another

    @classmethod
    def of(
        cls, document: Document, text: str | None = None, language: str | None = None
    ) -> "Units":
        own = "".join(unit.text + SEPARATOR for unit in document.units) if text is None else text
        units = cls(own)
        units.document, units.language = document, language
        return units

    def source(self) -> Source:
        return Source(self, self._flows(), self.document.plain)

    def _flows(self) -> Iterator[Flow]:
        start = 0
        for text in self.split(SEPARATOR)[:-1]:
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
