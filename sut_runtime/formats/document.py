"""A parsed file: its units of text, and the places where their translations go.

A *unit* is what a translator takes as a whole: a paragraph, a message, a subtitle. It is a string,
in which each piece of inline markup is a short reference into the document's list of markup. The
references are spelt with lone surrogates, which no request and no model's output can hold. So text
can never be taken for markup.

A *region* is a stretch of the source with a function that writes what replaces it. The rest
is copied. A region's function gets the document from its writer and does not hold it, for
in such a cycle a large document would stay in memory until the next full garbage collection.

All that a parser keeps is counted against the document's budget, which refuses an input that costs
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
from sut_runtime.segmentation.protect import COUNT, PLACEHOLDER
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
    written: str | Write
    reads: str = ""  # the character that a model is given for it; none for a tag
    partner: int | None = None  # a tag with none keeps its order; one that is its own may move
    is_text: bool = False  # `written` is still to be escaped for the format
    tag: object = None  # for the format's own use
    sample: float | None = None  # for a count: the number that a model reads in its place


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
    needs: int  # it can be written once this many units are translated
    awaits: int = 0  # and this many, if it or the region around it shows words of a later unit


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
        """With `plain`, units may hold markup of their own, as a program's messages do.

        `escapes` are made in what a model writes, and not in what is copied from the source.
        `languages` decide a message's plural forms. Without them, it keeps the forms that it has.
        """
        self.languages, self.budget = languages, budget or parsing_budget(len(source))
        self.source, self.plain, self.escapes = source, plain, escapes or {}
        self.units: list[Unit] = []
        self.markup: list[Markup] = []
        self.regions: list[Region] = []
        self.warnings: dict[str, str] = {}  # by code
        self._last_place = (0, 1)  # an offset and its line, from which the next one is counted

    def add_unit(self, text: str, start: int, end: int) -> int:
        self.budget.spend()
        self.units.append(Unit(text, start, end))
        return len(self.units) - 1

    def add_region(self, start: int, end: int, write: Write, *, needs_units: bool = True) -> None:
        """After the units that it writes, and after any regions inside it."""
        self.budget.spend()
        self.regions.append(Region(start, end, write, len(self.units) if needs_units else 0))

    def replace(
        self, start: int, end: int, text: str, write: Callable[["Writer", int], str]
    ) -> None:
        """A unit whose translation takes its place. If that is no different, the source stays."""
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
        """A reference to text that must not be translated. Any references in it stay as well."""
        return _BETWEEN_REFERENCES.sub(
            lambda part: part[1] or self.refer(Markup(part[0], reads, is_text=True)), text
        )

    def count(self, text: str, sample: float) -> str:
        """A reference to a placeholder for a count. The model reads `sample` in its place, so the
        words around it take the plural form of that number."""
        return self.refer(Markup(text, COUNT, is_text=True, sample=sample))

    def pieces(self, text: str) -> Iterator[str | Markup]:
        for index, part in enumerate(REFERENCE.split(text)):
            if part:
                yield self.markup[int(part)] if index % 2 else part

    def place(self, offset: int) -> str:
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
        """The source's own line end."""
        return found[0] if (found := LINE_END.search(self.source)) else "\n"

    def lines(self) -> Iterator[tuple[int, str]]:
        """Each with its offset, and with no line end or byte order mark."""
        start = int(self.source.startswith("\ufeff"))
        for match in LINE_END.finditer(self.source):
            self.budget.spend(0.5)
            yield start, self.source[start : match.start()]
            start = match.end()
        yield start, self.source[start:]


class Writer:
    """`push` takes the translated units as they come, and gives the file as far as it is final."""

    def __init__(self, document: Document, source: str, target: str) -> None:
        self.document, self.source_language, self.target = document, source, target
        self.warnings = dict(document.warnings)
        self.spans: list[Span] = []  # for each unit, where its region is in the output
        self._regions = sorted(
            document.regions,
            key=lambda region: (region.start, region.end > region.start, -region.end),
        )
        self._starts = [region.start for region in self._regions]
        self._texts: list[str] = []
        self._unfinished: list[str] = []  # of the next unit
        self._next_region = self._copied = self._length = 0
        self._writing = [-1]  # then the regions that are being written, outermost first

    def push(self, translated: str) -> str:
        *ends, rest = translated.split(SEPARATOR)
        for end in ends:
            self._texts.append("".join([*self._unfinished, end]))
            self._unfinished.clear()
        self._unfinished.append(rest)
        source, parts = self.document.source, list[str]()
        while self._next_region < len(self._regions):
            region = self._regions[self._next_region]
            if region.needs > len(self._texts) or self._awaits(self._next_region) > len(
                self._texts
            ):
                return "".join(parts)
            before, own = source[self._copied : region.start], self._write(self._next_region)
            start = self._length + len(before)
            self._copied, self._length = region.end, start + len(own)
            self.spans += [(start, self._length)] * (region.needs - len(self.spans))
            self._next_region = self._after(self._next_region)
            parts += (before, own)
        parts.append(source[self._copied :])
        self._copied = len(source)
        return "".join(parts)

    # The rest is for the regions' functions.

    def copy(self, start: int, end: int) -> str:
        """Copy a stretch of the source inside the current region, and write the regions in it."""
        index, parts = (
            max(bisect.bisect_left(self._starts, start), self._writing[-1] + 1),
            list[str](),
        )
        while index < len(self._regions) and (region := self._regions[index]).start < end:
            parts += (self.document.source[start : region.start], self._write(index))
            start, index = region.end, self._after(index)
        return "".join(parts) + self.document.source[start:end]

    def changed(self, unit: int) -> bool:
        return self._texts[unit] != self.document.units[unit].text

    def pieces(self, unit: int) -> list[str | Markup]:
        """Of its translation. A line break with no word after it or before it is left out."""
        pieces: list[str | Markup] = []
        for piece in self.document.pieces(self._texts[unit]):
            after_space = not pieces or _is_space(pieces[-1])
            if _is_space(piece) and pieces and isinstance(pieces[-1], str):
                pieces[-1] = pieces[-1].rstrip(" ")
            if not (_is_space(piece) and after_space):
                pieces.append(piece)
        return pieces[:-1] if pieces and _is_space(pieces[-1]) else pieces

    def written(self, markup: Markup) -> str:
        return markup.written if isinstance(markup.written, str) else markup.written(self)

    def joined(self, unit: int, escape: Callable[[str], str] = str) -> str:
        """Its translation, with the text escaped and the markup as it was."""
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
        """Only the first of each kind is kept."""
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
        """The next region that is not inside this one."""
        return bisect.bisect_left(self._starts, self._regions[index].end, index + 1)


def _is_space(piece: str | Markup) -> bool:
    return isinstance(piece, Markup) and piece.reads == " " and not piece.is_text
