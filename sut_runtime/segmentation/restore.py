"""From what a model wrote for a segment to what takes the segment's place in the document."""

import bisect
import itertools
import re
import unicodedata
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from sut_runtime.segmentation.align import Aligner
from sut_runtime.segmentation.capitals import upper, with_capitals
from sut_runtime.segmentation.coverage import VocabularyCoverage
from sut_runtime.segmentation.mapped import Mapped
from sut_runtime.segmentation.placeholders import NUMBERED_MARKERS, RESERVED, numbered_text
from sut_runtime.segmentation.protect import FOREIGN
from sut_runtime.segmentation.segment import Element, Kept, Segment, has_words
from sut_runtime.segmentation.unknown import guess_unknown
from sut_runtime.text.language_tags import parse_tag
from sut_runtime.text.tokenizer import Span
from sut_runtime.text.vocabulary import UNKNOWN_TEXT

_ODD_SPACE = re.compile(r"\s{2,}|[^\S ]")
_MARKER = re.compile(f"[{NUMBERED_MARKERS}]")
_MARKER_AND_SPACE = re.compile(f" ?([{NUMBERED_MARKERS}])")
_UNNUMBERED = re.compile(r"%[^$(%]*[a-zA-Z@]|\{(?::[^{}]*)?\}")  # %s, {}: filled in by position
_OPENERS = "([{„‚«¿¡/-"
_OPENING_QUOTE = re.compile("^[\"'„“‚‘«»(「] ?")
_CLOSING_QUOTE = re.compile("(?<=[.?!。]) ?[\"'“”‘’«»)」]\\.?$| ?[\"'“”‘’«»)」](?=[.?!。]?$)")
_OPENING_BRACKET = re.compile(r"^\( ?")
_CLOSING_BRACKET = re.compile(r"(?<=[.?!\"”“»]) ?\)\.?$| ?\)(?=[.?!]?$)")
_LAST_ORDINAL = re.compile(r"\d(?:st|nd|rd|th)")
_FIRST_WORD = re.compile(r"^\w+")
# From here on, an output may be mended or given up: a number, an unknown token or a word twice.
_DOUBTFUL = re.compile(rf"[$£€]|\d|{UNKNOWN_TEXT}|\b(?=(\w++)\W++\1\b)")
_STOPS = ".!。！"
_UNSPACED_SCRIPTS = ("Hans", "Hant", "Jpan")

Escapes = Mapping[int, str | int | None]  # for `str.translate`


class Draft(NamedTuple):
    """An output as text with markers, before any span or markup is put back."""

    text: Mapped
    has_unsure_letter: bool = False


@dataclass(frozen=True)
class Restored:
    text: str
    emptied_markup: bool
    _draft: Mapped
    _pieces: list[str]  # before, then for, each character of the draft; empty if the text is it

    def as_copy(self, source: str) -> "Restored":
        """With the source in place of the translation."""
        return Restored(source, False, Mapped.of(""), [])

    def with_markup(self, rewrite: Callable[[str], str]) -> "Restored":
        """`rewrite` gets each piece of the text, and a tag is never split between two."""
        pieces = [piece and rewrite(piece) for piece in self._pieces]
        return replace(self, text="".join(pieces), _pieces=pieces) if pieces else self

    def locate(self, spans: list[Span | None]) -> list[Span | None]:
        """Offsets into the model's output, as offsets into `text`."""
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
        """`escapes` are made in what the model wrote, but not in what is copied from the source."""
        self._coverage, self._escapes, self._target = coverage, escapes, parse_tag(target)

    def joint(self, last_character: str) -> str:
        """What goes between two segments that touch in the source, as Chinese sentences do."""
        spaced = self._target.written_in not in _UNSPACED_SCRIPTS
        return " " if spaced and unicodedata.east_asian_width(last_character) in ("W", "F") else ""

    def beginning(self, segment: Segment, output: str) -> str:
        """As much of the restored text as is sure while the model is still writing."""
        if segment.spans or segment.spaces or segment.elements or segment.style.continues:
            return ""
        if segment.style.lowered or any(segment.borrowed_quotes):
            return ""
        if doubt := _DOUBTFUL.search(output):
            output = output[: doubt.start()]
        text = _ODD_SPACE.sub(" ", RESERVED.sub("", output)).lstrip(" ").rstrip(" " + _STOPS)
        return self._shown(segment, text)

    def draft(self, segment: Segment, output: Mapped) -> Draft:
        if segment.spans and not has_words(segment.text):  # only terms: nothing is the model's
            return Draft(Mapped.of(numbered_text(segment)))
        is_unsure = False
        if UNKNOWN_TEXT in output.text:
            language = self._target.language
            output, is_unsure = guess_unknown(output, language, self._coverage.can_write)
        if segment.style.lowered:
            output = with_capitals(output, segment.style.lowered)
        return Draft(self._with_ends(segment, output.sub(_ODD_SPACE, " ").strip(" ")), is_unsure)

    def restore(
        self, segment: Segment, draft: Mapped, translate: Callable[[Segment], Mapped | None]
    ) -> Restored:
        """`draft` has the spans as markers, and so has what `translate` gives for a content."""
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
        text = upper(text, self._target.language) if segment.style.capitals else text
        for quote in segment.style.escaped_quotes:
            text = text.replace(quote, f"\\{quote}")
        return text.translate(self._escapes) if self._escapes else text

    def _with_ends(self, segment: Segment, draft: Mapped) -> Mapped:
        """A model makes a sentence of anything. A label or a clause stays what it was."""
        source, (opening, closing) = segment.text.text, segment.borrowed_quotes
        if segment.frame == "brackets":
            draft = _without_brackets(draft, source)
        if opening:
            draft = draft.sub(_OPENING_QUOTE, "")
        if closing:
            draft = draft.sub(_CLOSING_QUOTE, "")
        is_ordinal = _LAST_ORDINAL.search(source[-3:]) and draft.text[-2:-1].isdigit()  # "der 27."
        if (source[-1].isalnum() or RESERVED.match(source[-1])) and not is_ordinal:
            draft = draft[: len(draft.text.rstrip(" " + _STOPS))]
        elif (
            segment.frame == "other ending" and source[-1] in ".!" and draft.text[-1:] not in _STOPS
        ):
            draft = draft.edited([(len(draft.text), len(draft.text), source[-1])])
        if segment.style.continues:
            draft = draft.sub(_FIRST_WORD, lambda match: self._lowered(match[0]))
        return draft

    def _lowered(self, word: str) -> str:
        return word.lower() if self._coverage.is_common(word.lower(), "target") else word


def _without_brackets(draft: Mapped, source: str) -> Mapped:
    """A model may leave either bracket out, and may start in small letters after the first."""
    for bracket, pattern in (("(", _OPENING_BRACKET), (")", _CLOSING_BRACKET)):
        if draft.text.count(bracket) > source.count(bracket):
            draft = draft.sub(pattern, "")
    return (
        draft.edited([(0, 1, draft.text[0].upper())])
        if source[0].isupper() and draft.text
        else draft
    )


def _likely_words(
    segment: Segment, element: Element, translate: Callable[[Segment], Mapped | None]
) -> str:
    """The translation of an element's content, with its spans as the whole segment's markers."""
    assert element.content is not None
    markers = [
        s
        for s, span in zip(NUMBERED_MARKERS, segment.spans, strict=False)
        if element.holds(span.at)
    ]
    words = RESERVED.sub(" ", (translate(element.content) or element.content.text).text)
    return " ".join([words, *markers])


def _with_each_span_once(segment: Segment, draft: Mapped) -> Mapped:
    seen: set[str] = set()

    def first_only(match: re.Match[str]) -> str:
        repeated = match[1] in seen
        seen.add(match[1])
        return "" if repeated else match[0]

    draft = draft.sub(_MARKER_AND_SPACE, first_only).strip(" ")
    edits = []
    gaps = [0, *(m.start() for m in re.finditer(" ", draft.text)), len(draft.text.rstrip(".?!"))]
    for marker, span in zip(NUMBERED_MARKERS, segment.spans, strict=False):
        if marker not in seen:
            share = span.at / max(len(segment.text.text.rstrip(".?!")) - 1, 1)
            at = gaps[round(share * (len(gaps) - 1))]
            edits.append((at, at, marker))
    return draft.edited(edits)


def _with_spaced_spans(segment: Segment, draft: Mapped) -> Mapped:
    """A placeholder token carries no space. A span touches only what it touched in the source."""
    source, text, spaces, joints = segment.text.text, draft.text, set(), set()
    for match in _MARKER.finditer(text):
        at, own = match.start(), segment.spans[NUMBERED_MARKERS.index(match[0])].at
        before, after = text[at - 1 : at] or " ", text[at + 1 : at + 2]
        had_before, had_after = source[own - 1 : own], source[own + 1 : own + 2]
        opens = before in _OPENERS or (before in "\"'“‘" and text[at - 2 : at - 1].strip() == "")
        touched = before == had_before or (before.isalnum() and had_before.isalnum())
        if before != " " and not opens and not touched:
            spaces.add(at)
        suffix = source[own] == FOREIGN and after.islower()  # a name may be inflected
        if after.isalnum() and not suffix and not had_after.isalnum():
            spaces.add(at + 1)
        elif after == " " and _alike(had_after, text[at + 2 : at + 3]):
            joints.add((at + 1, at + 2, ""))
        if before == " " and had_before.isdigit() and text[at - 2 : at - 1] == had_before:
            joints.add((at - 1, at, ""))
    return draft.edited(sorted([*joints, *((at, at, " ") for at in spaces)]))


def _alike(one: str, other: str) -> bool:
    return (one.isalpha() and other.isalpha()) or (one.isdigit() and one == other)


def _spans(segment: Segment, draft: Mapped) -> list[Kept]:
    """In the draft's order, except that those which are filled in by position keep their own."""
    positional = (span for span in segment.spans if _UNNUMBERED.fullmatch(span.written))
    found = (
        segment.spans[NUMBERED_MARKERS.index(marker)] for marker in _MARKER.findall(draft.text)
    )
    return [next(positional) if _UNNUMBERED.fullmatch(span.written) else span for span in found]


def _put_back_spaces(segment: Segment, text: str, pieces: list[str]) -> None:
    """Each odd run of whitespace replaces a space as far along as it was, or goes at the end."""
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
