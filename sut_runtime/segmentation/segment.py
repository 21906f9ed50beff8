"""A segment is a clause as the model reads it, with all that must be put back afterwards."""

import bisect
import itertools
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from sut_runtime.segmentation.clean import tidy_characters
from sut_runtime.segmentation.mapped import Mapped
from sut_runtime.segmentation.marks import Mark, Marks
from sut_runtime.segmentation.protect import FOREIGN, MARKER

_CODE = re.compile(
    r"(?<![A-Za-z\d])(?!\d++(?:st|nd|rd|th)\b)(?:[A-Z]++-|[A-Za-z]*+)\d[A-Za-z\d]*+(?: [ap]m\b)?"
)
_MAX_PAIRS = 16  # Later tags in a segment keep their order, and are not matched to words.

# A segment that a model got wrong may be tried again in round brackets, or with its full stop
# added or removed. That change is undone in the translation.
Frame = Literal["none", "brackets", "other ending"]
# The dots of "U.S." or "Mr.", within a sentence. They can make T5 copy it and not translate it.
ABBREVIATION = re.compile(r"\b(?:(?:[A-Za-z]\.){2,9}|(?:[A-Z][a-z]{1,3}|vs)\.)(?=[^)])")


class Style(NamedTuple):
    """The features of a clause that are removed for the model and applied to its translation."""

    capitals: bool = False  # All of it was in capitals.
    lowered: frozenset[str] = frozenset()  # the words of a title that had a capital
    continues: bool = False  # It is a later clause of a sentence.
    escaped_quotes: str = ""  # the kinds of quote that had a backslash before them


PLAIN_STYLE = Style()


class Kept(NamedTuple):
    """Text that replaces one character of a segment in the translation: a marker or a space."""

    at: int  # the offset of that character in the segment's text
    written: str
    is_term: bool = False  # `written` comes from the glossary, and not from the source.
    stand_in: str = ""  # a number for the model to read in its place


@dataclass
class Element:
    """A pair of tags around `text[start:end]`. A lone tag has no `closing` and holds no text."""

    start: int
    end: int
    opening: str
    closing: str = ""
    children: list["Element"] = field(default_factory=list)
    unpaired: bool = False  # Its partner is not in this segment, so no word may pass it.
    # Its words, which are translated alone to find where they went.
    content: "Segment | None" = None

    def holds(self, at: int) -> bool:
        return self.start <= at < self.end


@dataclass(eq=False)
class Segment:
    text: Mapped
    start: int  # the part of the source that its translation replaces
    end: int
    spans: list[Kept] = field(default_factory=list)  # one for each marker in the text
    spaces: list[Kept] = field(default_factory=list)  # whitespace that was not one plain space
    elements: list[Element] = field(default_factory=list)
    style: Style = PLAIN_STYLE
    frame: Frame = "none"
    drops_dots: bool = False  # The model reads each ABBREVIATION without its dots.
    has_localised_span: bool = False  # A protected number is put back in the target's notation.

    @property
    def borrowed_quotes(self) -> tuple[bool, bool]:
        """Whether its first and its last character were added, to complete a pair of quotes."""
        text = self.text
        return text.starts[0] == text.ends[0], text.starts[-1] == text.ends[-1]

    def contents(self) -> Iterator["Segment"]:
        """Yield the content of each element that needs a translation of its own."""
        waiting = list(self.elements)
        while waiting:
            element = waiting.pop()
            waiting += element.children
            if element.content is not None and has_words(element.content.text):
                yield element.content


def has_words(text: Mapped) -> bool:
    """Whether there is anything to translate. Codes and times, such as B12 or 7 pm, are not."""
    return any(map(str.isalpha, _CODE.sub("", text.text)))


def make_segment(text: Mapped, marks: Marks, terms: Mapping[int, str]) -> Segment:
    """Build a segment. `terms` gives the translations of hidden terms, by offset in the source."""
    start, end = text.origin(0, len(text.text))
    segment = Segment(text, start, end)
    if marks.written(start, end) == text.text and not MARKER.search(text.text):
        return segment
    absorbed: set[Mark] = set()
    for match in MARKER.finditer(text.text):
        if (term := terms.get(text.starts[match.start()])) is not None:
            segment.spans.append(Kept(match.start(), term, is_term=True))
            continue
        first, last = marks.widened(*text.origin(*match.span()), enclosing=True)
        inside = marks.within(first, last)
        paired = {m for m in inside if m.partner and first <= m.partner.start < last}
        written = marks.written(first, last, without=(m for m in inside if m not in paired))
        if match[0] == FOREIGN and not inside:
            written = _clean_spelling(written)
        segment.spans.append(Kept(match.start(), written))
        absorbed |= paired
        start, end = min(start, first), max(end, last)
    for at in (at for at, character in enumerate(text.text) if character == " "):
        place = text.origin(at, at + 1)
        if (written := marks.written(*place, without=marks.within(*place))) not in (" ", ""):
            segment.spaces.append(Kept(at, written))
    segment.start, segment.end = marks.widened(start, end, enclosing=False)
    free = [mark for mark in marks.within(segment.start, segment.end) if mark not in absorbed]
    segment.elements = _nest(text, marks, free)
    _add_contents(segment, segment.elements, 0, len(text.text))
    return segment


def _clean_spelling(word: str) -> str:
    """Tidy a protected name in Latin letters, so that a soft hyphen in it changes no reply."""
    clean = tidy_characters(Mapped.of(word)).text
    return clean if max(clean, default="") < "\u0250" else word


def _nest(text: Mapped, marks: Marks, free: list[Mark]) -> list[Element]:
    """Build the tree of elements from a segment's marks, which are in order."""
    elements: list[Element] = []
    unclosed: list[tuple[Mark, int]] = []  # each with its element's index
    pairs = itertools.count()
    for mark in free:
        at = bisect.bisect_left(text.starts, mark.start)
        written = marks.written(mark.start, mark.end)
        if unclosed and unclosed[-1][0] is mark.partner:
            index = unclosed.pop()[1]
            element = elements[index]
            element.end, element.closing, element.unpaired = at, written, False
            element.children, elements[index + 1 :] = elements[index + 1 :], []
            continue
        if mark.partner and mark.partner.start > mark.start and next(pairs) < _MAX_PAIRS:
            unclosed.append((mark, len(elements)))
        elements.append(Element(at, at, written, unpaired=mark.partner is not mark))
    return elements


def _add_contents(segment: Segment, elements: list[Element], start: int, end: int) -> None:
    """Set `content` on each element that holds some, but not all, of the words in `start:end`."""
    text = segment.text.text
    for element in elements:
        inner = text[element.start : element.end]
        outer = text[start : element.start] + text[element.end : end]
        if _has_content(inner) and _has_content(outer):
            first = element.start + len(inner) - len(inner.lstrip(" "))
            last = first + len(inner.strip(" "))
            spans = [s._replace(at=s.at - first) for s in segment.spans if first <= s.at < last]
            element.content = Segment(segment.text[first:last], 0, 0, spans)
        _add_contents(segment, element.children, element.start, element.end)


def _has_content(text: str) -> bool:
    return any(map(str.isalnum, text)) or MARKER.search(text) is not None
