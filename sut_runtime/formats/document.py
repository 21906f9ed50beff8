"""A parsed file: its units of text, and the places where their translations go.

A *unit* is what a translator takes as a whole: a paragraph, a message, a subtitle. It is a string,
in which each piece of inline markup is a short reference into the document's list of markup. The
references are spelt with lone surrogates, which no request and no model's output can hold. So text
can never be taken for markup.

A *region* is a stretch of the source with a function that writes what replaces it. Everything outside
the regions is copied. A region's function gets the document from its writer and does not hold it, for
in such a cycle a large document would stay in memory until the next full garbage collection.

All that a parser keeps is counted against the document's budget, which refuses an input that costs
far more than its size would suggest.
"""

import functools
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from sut_runtime.budget import WorkBudget, parsing_budget
from sut_runtime.errors import InvalidValueError
from sut_runtime.segmentation.protect import COUNT, PLACEHOLDER
from sut_runtime.segmentation.restore import Escapes

if TYPE_CHECKING:
    from sut_runtime.formats.writer import Writer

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


class UnitBuilder:
    """A unit's text, from its pieces in order."""

    def __init__(self, document: Document) -> None:
        self._document = document
        self._parts: list[str] = []
        self._unclosed: list[tuple[object, int]] = []  # each tag's key, and its markup's index
        self._depths: dict[object, int] = {}

    def build(self) -> str:
        return "".join(self._parts)

    def text(self, text: str) -> None:
        self._parts.append(text)

    def stand_in(self, written: str | Write, reads: str = PLACEHOLDER, tag: object = None) -> None:
        """Markup that the model reads as one character, such as a space or a placeholder."""
        self._add(Markup(written, reads, tag=tag))

    def line_break(self, written: str | Write) -> None:
        """Markup that no sentence crosses."""
        self._add(Markup(written, "\n"))

    def anchor(self, written: str | Write) -> None:
        """Markup that clings to the word before it, such as a footnote's number."""
        self._add(Markup(written, partner=len(self._document.markup)))

    def lone(self, written: str | Write) -> None:
        """Markup that nothing may pass."""
        self._add(Markup(written))

    def open(self, key: object, written: str | Write, tag: object = None) -> None:
        """A tag that is never closed, or that another pair crosses, stays lone."""
        self._unclosed.append((key, len(self._document.markup)))
        self._depths[key] = self._depths.get(key, 0) + 1
        self._add(Markup(written, tag=tag))

    def close(self, key: object, written: str | Write, tag: object = None) -> None:
        closing = Markup(written, tag=tag)
        while self._depths.get(key) and closing.partner is None:
            own, index = self._unclosed.pop()
            self._depths[own] -= 1
            if own == key:
                closing.partner = index
                self._document.markup[index].partner = len(self._document.markup)
        self._add(closing)

    def _add(self, markup: Markup) -> None:
        self._parts.append(self._document.refer(markup))
