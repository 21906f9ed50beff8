"""Turns what a model wrote for a segment into the text that replaces it in the document."""

import bisect
import itertools
import re
import unicodedata
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from sut_runtime.segmentation.align import Aligner
from sut_runtime.segmentation.capitals import upper, with_capitals
from sut_runtime.segmentation.clean import ODD_SPACE
from sut_runtime.segmentation.coverage import VocabularyCoverage
from sut_runtime.segmentation.mapped import Mapped
from sut_runtime.segmentation.placeholders import NUMBERED_MARKERS, RESERVED, numbered_text
from sut_runtime.segmentation.protect import FOREIGN
from sut_runtime.segmentation.segment import Element, Kept, Segment, has_words
from sut_runtime.segmentation.unknown import guess_unknown
from sut_runtime.text.language_tags import parse_tag
from sut_runtime.text.tokenizer import Span
from sut_runtime.text.vocabulary import UNKNOWN_TEXT

_MARKER = re.compile(f"[{NUMBERED_MARKERS}]")
_MARKER_AND_SPACE = re.compile(f" ?([{NUMBERED_MARKERS}])")
_POSITIONAL = re.compile(r"%[^$(%]*[a-zA-Z@]|\{(?::[^{}]*)?\}")  # %s and {}, filled in by position
_OPENERS = "([{„‚«¿¡/-"
_OPENING_QUOTE = re.compile("^[\"'„“‚‘«»(「] ?")
_CLOSING_QUOTE = re.compile("(?<=[.?!。]) ?[\"'“”‘’«»)」]\\.?$| ?[\"'“”‘’«»)」](?=[.?!。]?$)")
_OPENING_BRACKET = re.compile(r"^\( ?")
_CLOSING_BRACKET = re.compile(r"(?<=[.?!\"”“»]) ?\)\.?$| ?\)(?=[.?!]?$)")
_LAST_ORDINAL = re.compile(r"\d(?:st|nd|rd|th)")
_MORE_CAPITALS = ("de", "en", "lb")  # They have them on nouns, or on months and languages.
_FIRST_WORD = re.compile(r"^\w+")
# A stream waits at a number, an unknown token or a repeated word, which may be mended or retried.
_DOUBTFUL = re.compile(rf"[$£€]|\d|{UNKNOWN_TEXT}|\b(?=(\w++)\W++\1\b)")
_STOPS = ".!。！"
_UNSPACED_SCRIPTS = ("Hans", "Hant", "Jpan")

Escapes = Mapping[int, str | int | None]  # for `str.translate`


class Draft(NamedTuple):
    """An output with numbered markers, before any protected span or markup is put back."""

    text: Mapped
    has_unsure_letter: bool = False


@dataclass(frozen=True)
class Restored:
    """The text that replaces a segment, with the means to find the model's tokens in it."""

    text: str
    emptied_markup: bool
    _draft: Mapped
    # For each character of the draft: the markup before it, and then the text that replaces it.
    _pieces: list[str]  # It is empty if `text` matches the draft character for character.

    @classmethod
    def copy_of(cls, source: str) -> "Restored":
        return cls(source, False, Mapped.of(""), [])

    def locate(self, spans: list[Span | None]) -> list[Span | None]:
        """Convert offsets into the model's output to offsets into `text`."""
        offsets = [0, *itertools.accumulate(map(len, self._pieces))]

        def located(start: int, end: int) -> Span | None:
            first, last = (bisect.bisect_left(self._draft.starts, at) for at in (start, end))
            if first == last and start < end:
                return None
            if not self._pieces:
                return first, last
            return offsets[2 * first + (first < last)], offsets[2 * last]

        return [span and located(*span) for span in spans]


class Restorer:
    def __init__(self, coverage: VocabularyCoverage, target: str, escapes: Escapes) -> None:
        """`escapes` apply to what the model wrote, but not to what is copied from the source."""
        self._coverage, self._escapes, self._target = coverage, escapes, parse_tag(target)

    def joint(self, last_character: str) -> str:
        """Return what goes between two segments that touch in the source, as Chinese ones do."""
        spaced = self._target.written_in not in _UNSPACED_SCRIPTS
        return " " if spaced and unicodedata.east_asian_width(last_character) in ("W", "F") else ""

    def beginning(self, segment: Segment, output: str) -> str:
        """Return the start of the restored text that can be streamed while the model writes."""
        if segment.spans or segment.spaces or segment.elements or segment.style.continues:
            return ""
        if segment.style.lowered or any(segment.borrowed_quotes):
            return ""
        if doubt := _DOUBTFUL.search(output):
            output = output[: doubt.start()]
        text = ODD_SPACE.sub(" ", RESERVED.sub("", output)).lstrip(" ").rstrip(" " + _STOPS)
        return self._shown(segment, text)

    def draft(self, segment: Segment, output: Mapped) -> Draft:
        """Mend an output's unknown letters, capitals, spaces and ends, so that it can be judged."""
        if segment.spans and not has_words(segment.text):  # It has only glossary terms.
            return Draft(Mapped.of(numbered_text(segment)))
        is_unsure = False
        if UNKNOWN_TEXT in output.text:
            language = self._target.language
            output, is_unsure = guess_unknown(output, language, self._coverage.can_write)
        if segment.style.lowered:
            output = with_capitals(output, segment.style.lowered)
        return Draft(self._with_ends(segment, output.sub(ODD_SPACE, " ").strip(" ")), is_unsure)

    def restore(
        self, segment: Segment, draft: Mapped, translate: Callable[[Segment], Mapped | None]
    ) -> Restored:
        """Put the spans, markup and odd spaces back. `translate` drafts an element's content."""
        if segment.spans:
            draft = _with_spaced_spans(segment, _with_each_span_once(segment, draft))
        if not (segment.spans or segment.spaces or segment.elements or self._escapes):
            return Restored(self._shown(segment, draft.text), False, draft, [])

        pieces = [""] * (2 * len(draft.text) + 1)
        pieces[1::2] = (self._shown(segment, character) for character in draft.text)
        for match, span in zip(_MARKER.finditer(draft.text), _spans(segment, draft), strict=True):
            written = self._shown(segment, span.written) if span.is_term else span.written
            pieces[2 * match.start() + 1] = written
        aligner = Aligner(
            segment.text.text, draft.text, lambda e: _likely_words(segment, e, translate)
        )
        for at, markup in aligner.place(segment.elements):
            pieces[2 * at] += markup
        _put_back_spaces(segment, draft.text, pieces)
        return Restored("".join(pieces), aligner.emptied, draft, pieces)

    def _shown(self, segment: Segment, text: str) -> str:
        """Apply the source's capitals and the format's escapes to text that is not a copy."""
        text = upper(text, self._target.language) if segment.style.capitals else text
        for quote in segment.style.escaped_quotes:
            text = text.replace(quote, f"\\{quote}")
        return text.translate(self._escapes) if self._escapes else text

    def _with_ends(self, segment: Segment, draft: Mapped) -> Mapped:
        """Remove the stop, capital, quotes or brackets at the ends that the source did not have."""
        source, (opening, closing) = segment.text.text, segment.borrowed_quotes
        if segment.frame == "brackets":
            draft = _without_brackets(draft, source)
        if opening:
            draft = draft.sub(_OPENING_QUOTE, "")
        if closing:
            draft = draft.sub(_CLOSING_QUOTE, "")
        last = draft.text[-1:]
        is_ordinal = _LAST_ORDINAL.search(source[-3:]) and draft.text[-2:-1].isdigit()  # "der 27."
        if (source[-1].isalnum() or RESERVED.match(source[-1])) and not is_ordinal:
            draft = draft[: len(draft.text.rstrip(" " + _STOPS))]
        elif segment.frame == "other ending" and source[-1] in ".!" and last not in _STOPS:
            draft = draft.edited([(len(draft.text), len(draft.text), source[-1])])
        if segment.style.continues:
            draft = draft.sub(_FIRST_WORD, lambda match: self._lowered(match[0], source))
        return draft

    def _lowered(self, word: str, source: str) -> str:
        """A word keeps its capital if it may be a name, or a noun in a language such as German."""
        is_no_name = source.islower() and self._target.language not in _MORE_CAPITALS
        is_plain = is_no_name or self._coverage.is_common(word.lower(), "target")
        return word.lower() if is_plain else word


def _without_brackets(draft: Mapped, source: str) -> Mapped:
    """Remove the added brackets. The model may have dropped either, or lowered the first letter."""
    for bracket, pattern in (("(", _OPENING_BRACKET), (")", _CLOSING_BRACKET)):
        if draft.text.count(bracket) > source.count(bracket):
            draft = draft.sub(pattern, "")
    needs_capital = source[0].isupper() and draft.text
    return draft.edited([(0, 1, draft.text[0].upper())]) if needs_capital else draft


def _likely_words(
    segment: Segment, element: Element, translate: Callable[[Segment], Mapped | None]
) -> str:
    """Return the translation of an element's content, and the markers of the spans inside it."""
    assert element.content is not None
    markers = [marker for marker, span in _by_marker(segment).items() if element.holds(span.at)]
    words = RESERVED.sub(" ", (translate(element.content) or element.content.text).text)
    return " ".join([words, *markers])


def _with_each_span_once(segment: Segment, draft: Mapped) -> Mapped:
    """Drop repeated markers, and put each missing one as far along as it was in the source."""
    seen: set[str] = set()

    def first_only(match: re.Match[str]) -> str:
        repeated = match[1] in seen
        seen.add(match[1])
        return "" if repeated else match[0]

    draft = draft.sub(_MARKER_AND_SPACE, first_only).strip(" ")
    edits = []
    gaps = [0, *(m.start() for m in re.finditer(" ", draft.text)), len(draft.text.rstrip(".?!"))]
    for marker, span in _by_marker(segment).items():
        if marker not in seen:
            share = span.at / max(len(segment.text.text.rstrip(".?!")) - 1, 1)
            at = gaps[round(share * (len(gaps) - 1))]
            edits.append((at, at, marker))
    return draft.edited(edits)


def _with_spaced_spans(segment: Segment, draft: Mapped) -> Mapped:
    """Mend the spaces around markers, so that a span touches only what it touched in the source."""
    source, text, spaces, joints = segment.text.text, draft.text, set(), set()
    for match in _MARKER.finditer(text):
        at, source_at = match.start(), segment.spans[NUMBERED_MARKERS.index(match[0])].at
        before, after = text[at - 1 : at] or " ", text[at + 1 : at + 2]
        had_before, had_after = (
            source[source_at - 1 : source_at],
            source[source_at + 1 : source_at + 2],
        )
        opens = before in _OPENERS or (before in "\"'“‘" and text[at - 2 : at - 1].strip() == "")
        touched = before == had_before or (before.isalnum() and had_before.isalnum())
        if before != " " and not opens and not touched:
            spaces.add(at)
        suffix = source[source_at] == FOREIGN and after.islower()  # A name may be inflected.
        if after.isalnum() and not suffix and not had_after.isalnum():
            spaces.add(at + 1)
        elif after == " " and _alike(had_after, text[at + 2 : at + 3]):
            joints.add((at + 1, at + 2, ""))
        clings = had_before.isdigit() or had_before in (",", ".", "?", "!")
        if before == " " and clings and text[at - 2 : at - 1] == had_before:
            joints.add((at - 1, at, ""))
    return draft.edited(sorted([*joints, *((at, at, " ") for at in spaces)]))


def _by_marker(segment: Segment) -> dict[str, Kept]:
    return dict(zip(NUMBERED_MARKERS, segment.spans, strict=False))


def _alike(one: str, other: str) -> bool:
    return (one.isalpha() and other.isalpha()) or (one.isdigit() and one == other)


def _spans(segment: Segment, draft: Mapped) -> list[Kept]:
    """Return the span for each marker. Placeholders such as %s must keep the source's order."""
    positional = (span for span in segment.spans if _POSITIONAL.fullmatch(span.written))
    found = map(_by_marker(segment).__getitem__, _MARKER.findall(draft.text))
    return [next(positional) if _POSITIONAL.fullmatch(span.written) else span for span in found]


def _put_back_spaces(segment: Segment, text: str, pieces: list[str]) -> None:
    """Put each odd run of whitespace at a space about as far along as it was, or at the end."""
    gaps = [at for at, character in enumerate(text) if character == " "]
    source, next_free = segment.text.text, 0
    for index, (at, written, *_) in enumerate(segment.spaces):
        ideal = source.count(" ", 0, at) * len(gaps) // source.count(" ")
        gap = max(next_free, min(ideal, len(gaps) - len(segment.spaces) + index))
        if gap < len(gaps):
            pieces[2 * gaps[gap] + 1] = written
        else:
            pieces[-1] += written
        next_free = gap + 1
