"""Cuts text into lines, lines into sentences, and long sentences into clauses."""

import bisect
import itertools
import math
import re
from collections.abc import Callable, Iterator

from sut_runtime.segmentation.coverage import VocabularyCoverage
from sut_runtime.segmentation.english import FUNCTION_WORDS
from sut_runtime.segmentation.mapped import Mapped
from sut_runtime.segmentation.protect import MARKER, MARKERS, ORNAMENT
from sut_runtime.text.sentences import sentence_spans
from sut_runtime.text.tokenizer import Encoding, Span

_BREAKS = "\t\n\v\f\r\x1c\x1d\x1e\x85\u2028\u2029"
_TABLE_ROW = re.compile(r"(?m)^[ \t]*+\|.*\|[ \t\r]*+$")
# A tab or three spaces divide a line into columns, and no sentence crosses from one to the next.
_CELL = re.compile(rf"\S++(?:[^\S{_BREAKS}]{{1,2}}+\S++)*+")
_LIST_MARKERS = re.compile(
    r"(?:(?:[-*+•‣◦–—>]++|\#{1,6}|\[[ xX]\]|\(?(?:\d{1,3}(?:\.\d{1,3})*+|[a-z]|[ivx]{2,4})[.)]"
    r"|[A-Z]\))(?:\s++|$))*+"
)
_MAY_END = re.compile(r"[^\w ,'].")  # A line without this is one sentence, and needs no splitter.
# The sentence splitter reads this letter for a marker, and never takes it for an abbreviation.
_FOR_SPLITTER = str.maketrans(dict.fromkeys(MARKERS, "あ"))
# A sentence also ends at an ornament before a capital, and at a stop before a line's last marker.
_DIVIDER = re.compile(rf" {ORNAMENT} (?=[^\W\da-z])|(?<=\w[.?!])(?=[{MARKERS}]$)")
_QUOTATION = re.compile(
    r""""[^"]++"|«[^«»]++»|\([^()]++\)|(?<!\w)'(?:[^']|(?<=\w)'(?=\w)){1,2000}+'(?!\w)"""
)
_INNER_STOP = re.compile(r"[.?!] ")
# A stop between two words with no space after it. It may also be a name in code, such as app.Run.
_RUN_ON = re.compile(r"(?<![^ ])[^\W\d_]{2,40}+([.?!]++)([A-Z][a-z]{0,40}+)(?=[ ',]|[.?!]*+$)")
_CONJUNCTIONS = {
    "en": "and|but|or|because|while|which|who|that|when|where|although|after|before|if|so|as",
    "de": "und|aber|oder|sondern",
    "fr": "et|mais|ou|qui|que|car",
    "es": "y|pero|o|que|porque",
}


def lines(text: Mapped) -> Iterator[Mapped]:
    """Yield each line or column, without the whitespace around it and without its list marker."""
    if "|" in text.text:
        text = text.sub(_TABLE_ROW, lambda row: row[0].replace("|", "\t"))
    for cell in _CELL.finditer(text.text):
        markers = _LIST_MARKERS.match(text.text, *cell.span())
        assert markers is not None
        if markers.end() < cell.end():
            yield text[markers.end() : cell.end()]


def run_on_sentences(line: Mapped, coverage: VocabularyCoverage) -> Mapped:
    """Insert a space between sentences that touch, as in "It works.The end is near."."""

    def starts_sentence(stop: str, word: str) -> bool:
        name = coverage.is_common(word) and coverage.is_name(word)
        return stop[-1] != "." or word.lower() in FUNCTION_WORDS or name

    found = (m for m in _RUN_ON.finditer(line.text) if starts_sentence(m[1], m[2]))
    return line.edited((match.start(2), match.start(2), " ") for match in found)


def sentences(line: Mapped, language: str) -> Iterator[Mapped]:
    """Yield the sentences of a line, without the spaces and ornaments around them."""
    cuts, quotations = {0, len(line.text)}, []
    if _MAY_END.search(line.text):
        text = line.text.translate(_FOR_SPLITTER)
        cuts.update(end for _, end in sentence_spans(text, language))
        cuts.update(match.start() for match in _DIVIDER.finditer(line.text))
        for match in _QUOTATION.finditer(text):  # The splitter never cuts inside one of these.
            inner = sentence_spans(match[0][1:-1], language) if _INNER_STOP.search(match[0]) else []
            if len(inner) > 1:
                cuts.update(match.start() + 1 + end for _, end in inner[:-1])
                quotations.append((match.start(), match.end() - 1))
    for start, end in itertools.pairwise(sorted(cuts)):
        sentence = _with_paired_quotes(line, start, end, quotations).strip(" " + ORNAMENT)
        if sentence.text.endswith("..."):  # Copy an ellipsis, or the model makes it a full stop.
            sentence = sentence[: len(sentence.text.rstrip(". "))]
        yield sentence


def _with_paired_quotes(line: Mapped, start: int, end: int, quotations: list[Span]) -> Mapped:
    """Return `line[start:end]` with balanced quotes, though a quotation may have been split.

    A lone quote at the sentence's edge is left out. One further in gets a copy of its partner.
    """
    text, before, after = line.text, "", ""
    first, last = (bisect.bisect_left(quotations, (at,)) for at in (start, end))
    if first and start <= (closing := quotations[first - 1][1]) < end:
        if text[closing + 1 : end].strip():
            before = text[quotations[first - 1][0]]
        else:
            end = closing
    if first < last and quotations[last - 1][1] >= end:
        opening, closing = quotations[last - 1]
        if text[start:opening].strip():
            after = text[closing]
        else:
            start = opening + 1
    sentence = line[start:end].strip(" ")
    edits = [(0, 0, before), (len(sentence.text), len(sentence.text), after)]
    return sentence.edited(edit for edit in edits if edit[2])


class ClauseSplitter:
    def __init__(
        self, encode: Callable[[str], Encoding], language: str, tokens: int, spans: int
    ) -> None:
        """Each clause will have at most about `tokens` tokens, and `spans` protected spans."""
        self._encode, self._tokens, self._spans = encode, tokens, spans
        conjunction = rf"(?:{_CONJUNCTIONS.get(language, '(?!)')})\b"
        self._boundaries = [  # The best place to cut comes first. No piece includes the match.
            re.compile(pattern)
            for pattern in (
                r"[;:] | [-–—]++ |[；：]|(?<=[.?!]) ",
                rf", (?={conjunction})",
                r", |[，、]",
                rf" (?={conjunction})",
                r" ",
            )
        ]

    def __call__(self, sentence: Mapped) -> Iterator[Mapped]:
        """Yield a sentence whole if it fits, and otherwise in clauses of about equal length."""
        text = sentence.text
        markers = [match.start() for match in MARKER.finditer(text)]
        if len(markers) <= self._spans and (
            len(text) < self._tokens or self._count(MARKER.sub("X", text)) <= self._tokens
        ):
            yield sentence
            return
        before, start = self._tokens_before(text), 0
        while start < len(text):
            reach = bisect.bisect_right(before, before[start] + self._tokens) - 1
            if (excess := bisect.bisect_left(markers, start) + self._spans) < len(markers):
                reach = min(reach, markers[excess])
            end = resume = len(text)
            if reach < len(text):
                left = before[-1] - before[start]
                share = left / math.ceil(left / self._tokens)  # so that the clauses are even
                even = bisect.bisect_left(before, before[start] + share)
                end, resume = self._cut(text, start, max(reach, start + 1), min(even, reach))
            yield sentence[start:end].strip(" ")
            start = resume

    def _count(self, text: str) -> int:
        return len(self._encode(text).ids)

    def _tokens_before(self, text: str) -> list[float]:
        """Estimate the tokens before each offset, spreading a word's evenly over its letters."""
        before: list[float] = []
        total = 0  # It stays a whole number, so that rounding never takes a clause over its limit.
        for word in MARKER.sub("X", text).split(" "):
            count = self._count(word) if word else 0
            before += [total + count * at / len(word) for at in range(len(word))]
            total += count
            before.append(total)
        return before

    def _cut(self, text: str, start: int, reach: int, ideal: int) -> tuple[int, int]:
        """Return the span of the best boundary up to `reach`, and the nearest one to `ideal`."""
        for boundary in self._boundaries:
            earliest = start + 1 + (0 if boundary is self._boundaries[-1] else (reach - start) // 4)
            found = [m.span() for m in boundary.finditer(text, earliest, reach + 1)]
            if found:
                return min(found, key=lambda span: abs(span[0] - ideal))
        return reach, reach
