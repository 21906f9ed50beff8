"""A *draft* is a source that is written with only some of its units translated."""

import bisect
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from sut_runtime.formats.document import (
    REFERENCE,
    SEPARATOR,
    Document,
    Languages,
    Writer,
)
from sut_runtime.text.tokenizer import Span


class Stretch(NamedTuple):
    """An outermost region of the source, and what was written for it."""

    source: Span
    written: Span
    units: set[int]


class Written(NamedTuple):
    text: str
    stretches: list[Stretch]  # in order
    warnings: Mapping[str, str]

    def offset(self, in_source: int) -> int:
        """Return where an offset of the source has gone. It must not be inside a stretch."""
        index = bisect.bisect_right(self.stretches, in_source, key=lambda each: each.source[1])
        before = self.stretches[index - 1] if index else None
        return in_source + (before.written[1] - before.source[1] if before else 0)

    def units_in(self, start: int, end: int) -> set[int]:
        """Return the units that this part of the text was written from."""
        first = bisect.bisect_right(self.stretches, start, key=lambda each: each.written[1])
        last = bisect.bisect_left(self.stretches, end, key=lambda each: each.written[0])
        return {unit for stretch in self.stretches[first:last] for unit in stretch.units}

    def has_units_from(self, start: int, end: int) -> bool:
        """Whether this part of the source has anything to translate."""
        first = bisect.bisect_right(self.stretches, start, key=lambda each: each.source[1])
        last = bisect.bisect_left(self.stretches, end, key=lambda each: each.source[0])
        return any(stretch.units for stretch in self.stretches[first:last])


class Draft:
    def __init__(self, document: Document, languages: Languages) -> None:
        # The regions that wait for later units are links to headings. `links` sees to those.
        document.regions = [region for region in document.regions if not region.awaits]
        self.document, self._languages = document, languages
        # This has the target's keys and plural forms, and the source's words.
        self.untranslated = self.write({})

    def write(self, translations: Mapping[int, str]) -> Written:
        writer = _TracingWriter(self.document, *self._languages)
        units = enumerate(self.document.units)
        text = writer.push("".join(translations.get(at, u.text) + SEPARATOR for at, u in units))
        return Written(text, writer.stretches, writer.warnings)

    def words(self, units: Sequence[int] | set[int]) -> str:
        """Return what a model reads of these units."""
        text = "\n".join(self.document.units[unit].text for unit in sorted(units))
        return REFERENCE.sub(lambda found: self.document.markup[int(found[1])].reads, text)


class _TracingWriter(Writer):
    """Notes where each outermost region is written, and which units it reads."""

    def __init__(self, document: Document, source: str, target: str) -> None:
        super().__init__(document, source, target)
        self.stretches: list[Stretch] = []
        self._read: set[int] | None = None  # None between outermost regions
        self._shift = 0

    def translated(self, unit: int) -> str:
        assert self._read is not None
        self._read.add(unit)
        return super().translated(unit)

    def _write(self, index: int) -> str:
        if self._read is not None:
            return super()._write(index)
        region, self._read = self._regions[index], set()
        text, start = super()._write(index), region.start + self._shift
        self.stretches.append(Stretch(region[:2], (start, start + len(text)), self._read))
        self._read, self._shift = None, start + len(text) - region.end
        return text
