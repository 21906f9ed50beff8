"""The model that all formats share: a parsed file, and the writer of its translation.

A *unit* is what is translated as a whole: a paragraph, a message, a subtitle. It is a string in
which each piece of inline markup is a short *reference* into the document's list of markup.
References are spelt with lone surrogates, which no request and no model's output can hold, so text
is never taken for markup.

A *region* is a stretch of the source, with a function that writes what replaces it. The rest of
the source is copied. That function must get the document from the writer and not hold on to it:
in such a cycle, a large document would stay in memory until the next full garbage collection.

Whatever a parser keeps is counted against the document's budget, which refuses an input that costs
far more than its size would suggest.
"""

import bisect
import functools
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from sut_runtime.budget import WorkBudget, parsing_budget
from sut_runtime.errors import InvalidValueError
from sut_runtime.segmentation.protect import PLACEHOLDER
from sut_runtime.segmentation.restore import Escapes
from sut_runtime.text.tokenizer import Span

REFERENCE = re.compile("\ud800([0-9]+)\ud801")
SEPARATOR = "\ud802"  # ends a unit
_BETWEEN_REFERENCES = re.compile("(\ud800[0-9]+\ud801)|[^\ud800]+")
LINE_END = re.compile(r"\r\n|\r|\n")

Write = Callable[["Writer"], str]


class FormatError(InvalidValueError):
    """A file breaks the rules of its format."""


@dataclass(eq=False, slots=True)
class Markup:
    """A piece of a unit that is not translated. If it is a tag, its reference becomes a `Mark`."""

    written: str | Write  # what the translated file gets for it
    reads: str = ""  # the character that the model reads for it; empty for a tag
    partner: int | None = None  # the index of the other tag of its pair, as in `Mark.partner`
    is_text: bool = False  # `written` must still be escaped for the format.
    tag: object = None  # for the format's own use
    sample: float | None = None  # for a count, the number that the model reads in its place


class Languages(NamedTuple):
    source: str
    target: str


class Unit(NamedTuple):
    text: str
    start: int  # in the source
    end: int


class Region(NamedTuple):
    start: int
    end: int
    write: Write
    needs: int  # It can be written once this many units are translated.
    awaits: int = 0  # It also waits for this many, as a link does for a later heading.


class Document:
    def __init__(
        self,
        source: str,
        *,
        plain: bool = False,
        escapes: Escapes | None = None,
        languages: Languages | None = None,
        budget: WorkBudget | None = None,
    ) -> None:
        """With `plain`, units may hold markup that no parser has found, as messages do.

        `escapes` apply to what a model writes, but not to what is copied from the source.
        `languages` decide a message's plural forms. Without them, it keeps the forms that it has.
        """
        self.languages, self.budget = languages, budget or parsing_budget(len(source))
        self.source, self.plain, self.escapes = source, plain, escapes or {}
        self.units: list[Unit] = []
        self.markup: list[Markup] = []
        self.regions: list[Region] = []
        self.warnings: dict[str, str] = {}  # by code
        self._last_place = (0, 1)  # the offset and line from which `place` counts on

    def add_unit(self, text: str, start: int, end: int) -> int:
        self.budget.spend()
        self.units.append(Unit(text, start, end))
        return len(self.units) - 1

    def add_region(self, start: int, end: int, write: Write) -> None:
        """Add a region after the units that it writes, and after any regions inside it."""
        self.budget.spend()
        self.regions.append(Region(start, end, write, len(self.units)))

    def rewrite(self, start: int, end: int, new: str | Write) -> None:
        """Add a region that needs no translation, such as the name of the file's language."""
        self.budget.spend()
        self.regions.append(Region(start, end, (lambda _: new) if isinstance(new, str) else new, 0))

    def replace(
        self, start: int, end: int, text: str, write: Callable[["Writer", int], str]
    ) -> None:
        """Add a unit and its region. If translation changes nothing, the source is copied."""
        if any(map(str.isalpha, text)):
            unit = self.add_unit(text, start, end)
            self.add_region(
                start, end, lambda w: write(w, unit) if w.changed(unit) else w.copy(start, end)
            )

    def refer(self, markup: Markup) -> str:
        self.budget.spend()
        self.markup.append(markup)
        return f"\ud800{len(self.markup) - 1}\ud801"

    def literal(self, text: str, reads: str = PLACEHOLDER) -> str:
        """Return references that keep the text untranslated. References in it are kept too."""
        return _BETWEEN_REFERENCES.sub(
            lambda part: part[1] or self.refer(Markup(part[0], reads, is_text=True)), text
        )

    def pieces(self, text: str) -> Iterator[str | Markup]:
        for index, part in enumerate(REFERENCE.split(text)):
            if part:
                yield self.markup[int(part)] if index % 2 else part

    def place(self, offset: int) -> str:
        """Name the place of an offset for a message, as in "line 12"."""
        known, line = self._last_place
        start, end = sorted((known, offset))
        line_ends = sum(self.source.count(sign, start, end) for sign in "\r\n")
        line_ends -= self.source.count("\r\n", start, end + 1)
        line += line_ends if offset > known else -line_ends
        self._last_place = offset, line
        return f"line {line}"

    def error(self, offset: int, cause: str) -> FormatError:
        return FormatError(f"{self.place(offset)}: {cause}")

    @functools.cached_property
    def newline(self) -> str:
        return found[0] if (found := LINE_END.search(self.source)) else "\n"

    def lines(self) -> Iterator[tuple[int, str]]:
        """Yield each line with its offset, without its line end or a byte order mark."""
        start = int(self.source.startswith("\ufeff"))
        for match in LINE_END.finditer(self.source):
            self.budget.spend(0.5)
            yield start, self.source[start : match.start()]
            start = match.end()
        yield start, self.source[start:]


class Writer:
    """Writes a document's translated units into its regions."""

    def __init__(self, document: Document, source: str, target: str) -> None:
        self.document, self.source_language, self.target = document, source, target
        self.warnings = dict(document.warnings)
        self.spans: list[Span] = []  # where each unit's region is in the output
        self._regions = sorted(
            document.regions,
            key=lambda region: (region.start, region.end > region.start, -region.end),
        )
        self._starts = [region.start for region in self._regions]
        self._texts: list[str] = []
        self._unfinished: list[str] = []  # the parts of the next unit that have arrived
        self._next_region = self._copied = self._length = 0
        self._writing = [-1]  # followed by the regions that are being written, outermost first

    def push(self, translated: str) -> str:
        """Take more of the translated units, and return the part of the file that is now final."""
        *ends, rest = translated.split(SEPARATOR)
        for end in ends:
            self._texts.append("".join([*self._unfinished, end]))
            self._unfinished.clear()
        self._unfinished.append(rest)
        source, parts = self.document.source, list[str]()
        while (index := self._next_region) < len(self._regions):
            region = self._regions[index]
            if max(region.needs, self._awaits(index)) > len(self._texts):
                return "".join(parts)
            before, written = source[self._copied : region.start], self._write(index)
            start = self._length + len(before)
            self._copied, self._length = region.end, start + len(written)
            self.spans += [(start, self._length)] * (region.needs - len(self.spans))
            self._next_region = self._after(index)
            parts += (before, written)
        parts.append(source[self._copied :])
        self._copied = len(source)
        return "".join(parts)

    # The functions that write regions call the methods below.

    def copy(self, start: int, end: int) -> str:
        """Copy a stretch of the source inside the current region, and write the regions in it."""
        parts: list[str] = []
        index = max(bisect.bisect_left(self._starts, start), self._writing[-1] + 1)
        while index < len(self._regions) and (region := self._regions[index]).start < end:
            parts += (self.document.source[start : region.start], self._write(index))
            start, index = region.end, self._after(index)
        return "".join(parts) + self.document.source[start:end]

    def translated(self, unit: int) -> str:
        return self._texts[unit]

    def changed(self, unit: int) -> bool:
        return self.translated(unit) != self.document.units[unit].text

    def pieces(self, unit: int) -> list[str | Markup]:
        """Split a translated unit into text and markup. Drop soft line breaks that join nothing."""
        pieces: list[str | Markup] = []
        for piece in self.document.pieces(self.translated(unit)):
            after_space = not pieces or _is_space(pieces[-1])
            if _is_space(piece) and pieces and isinstance(pieces[-1], str):
                pieces[-1] = pieces[-1].rstrip(" ")
            if not (_is_space(piece) and after_space):
                pieces.append(piece)
        return pieces[:-1] if pieces and _is_space(pieces[-1]) else pieces

    def written(self, markup: Markup) -> str:
        return markup.written if isinstance(markup.written, str) else markup.written(self)

    def joined(self, unit: int, escape: Callable[[str], str] = str) -> str:
        """Return a translated unit, with its text escaped and its markup as it was."""
        return self.join(self.pieces(unit), escape)

    def join(self, pieces: Iterable[str | Markup], escape: Callable[[str], str] = str) -> str:
        parts, text = list[str](), list[str]()
        for piece in pieces:
            if isinstance(piece, str) or piece.is_text:
                text.append(piece if isinstance(piece, str) else self.written(piece))
            else:
                parts += (escape("".join(text)), self.written(piece))
                text = []
        return "".join(parts) + escape("".join(text))

    def warn(self, code: str, offset: int, message: str) -> None:
        """Add a warning that names a place. Only the first one with each code is kept."""
        self.warnings.setdefault(code, f"{message} ({self.document.place(offset)})")

    def _write(self, index: int) -> str:
        self._writing.append(index)
        try:
            return self._regions[index].write(self)
        finally:
            self._writing.pop()

    def _awaits(self, index: int) -> int:
        return max(region.awaits for region in self._regions[index : self._after(index)])

    def _after(self, index: int) -> int:
        """Return the index of the next region that is not inside this one."""
        return bisect.bisect_left(self._starts, self._regions[index].end, index + 1)


def _is_space(piece: str | Markup) -> bool:
    return isinstance(piece, Markup) and piece.reads == " " and not piece.is_text
