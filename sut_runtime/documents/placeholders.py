"""What a model reads, and writes, in place of a segment's protected spans.

A model that was trained with placeholder tokens gets those. Any other gets short made-up codes,
which translators copy. No other word of a segment looks like one, for it would be protected too.

A model that was trained on broad text reads a number as it is, since a made-up year or amount can
derail a whole sentence. It may write the number with other separators, which is found anyway.
"""

import re

from sut_runtime.documents.mapped import Mapped
from sut_runtime.documents.protect import MARKER, PLACEHOLDER
from sut_runtime.documents.segment import Segment
from sut_runtime.text.tokenizer import Detokenizer, Encoding, Span, Tokenizer

MAX_SPANS = 16
# In an output, span i of the segment is SLOTS[i]. These too are noncharacters.
SLOTS = "".join(map(chr, range(0xFDE0, 0xFDE0 + MAX_SPANS)))
RESERVED = re.compile("[\ufdd0-\ufdef]")
_NUMERIC_CODES = range(101, 101 + MAX_SPANS)
# An amount, a year, a time or a score. A model might spell out one digit, or garble millions.
_NUMBER = re.compile(r"([$£€]?)(\d{2,6}|\d{1,3}(?:[.,]\d{1,3})|\d\d?[:-]\d\d?)%?", re.ASCII)
_AM_OR_PM = re.compile(r"[ap]\.?m\b", re.IGNORECASE)
_SEPARATOR = r"(?:[.,:–-]| ?h ?| (?:à|a|bis|zu|to) )"
_CURRENCY = r"(?: ?[$£€]| (?:US-)?(?i:dollars?|euros?|pounds?|pfund|livres)\b)"


class Placeholders:
    def __init__(self, tokenizer: Tokenizer, *, reads_numbers: bool) -> None:
        self._tokenizer, self._reads_numbers = tokenizer, reads_numbers
        self._ids = tokenizer.placeholder_ids[:MAX_SPANS]
        self.capacity = len(self._ids) or MAX_SPANS

    def encode(self, segment: Segment) -> Encoding:
        """Its spans are offsets into the source."""
        text = segment.text
        if segment.spans:
            text = text.edited(
                (s.at, s.at + 1, _spaced(code, text.text, s.at))
                for s, code in zip(segment.spans, self._codes(segment), strict=True)
                if code
            )
        if self._ids:
            ids = [i for i, s in zip(self._ids, segment.spans, strict=False) if not s.stand_in]
            encoding = self._with_placeholders(text.text, ids)
        else:
            encoding = self._tokenizer.encode(text.text, "source")
        return Encoding(encoding.ids, [span and text.origin(*span) for span in encoding.spans])

    def detokenizer(self) -> Detokenizer:
        return self._tokenizer.detokenizer(placeholder=PLACEHOLDER)

    def find(self, segment: Segment, ids: list[int], output: Detokenizer) -> Mapped:
        """The output with each placeholder as its slot. Any that the model made up is left out."""
        text, slots = Mapped.of(output.text), SLOTS[: len(segment.spans)]
        by_id = dict(zip(self._ids, slots, strict=False))
        tokens = zip(ids, output.spans, strict=True) if by_id else ()
        by_end = {span[1]: by_id[i] for i, span in tokens if span and i in by_id}
        text = text.sub(RESERVED, lambda match: by_end.get(match.end(), ""))
        if slots and any(codes := self._codes(segment)):
            waiting: dict[str, list[str]] = {}  # a number may stand in the segment twice
            for code, slot in zip(codes, slots, strict=True):
                if code:
                    waiting.setdefault(f"({_pattern(code)})", []).append(slot)
            queues = list(waiting.values())

            def next_slot(match: re.Match[str]) -> str:
                queue = queues[(match.lastindex or 1) - 1]
                return queue.pop(0) if len(queue) > 1 else queue[0]

            text = text.sub(re.compile("|".join(waiting)), next_slot)
        return text

    def _codes(self, segment: Segment) -> list[str]:
        """For each span. It is empty where the model reads a placeholder token."""
        if self._ids:
            return [span.stand_in for span in segment.spans]
        numbers = _distinct_numbers(segment) if self._reads_numbers else {}
        return [
            span.stand_in or numbers.get(index) or _code(index, span.written)
            for index, span in enumerate(segment.spans)
        ]

    def _with_placeholders(self, text: str, placeholder_ids: list[int]) -> Encoding:
        ids: list[int] = []
        spans: list[Span | None] = []
        start = 0
        for index, end in enumerate([*(m.start() for m in MARKER.finditer(text)), len(text)]):
            if between := text[start:end].rstrip(" "):
                part = self._tokenizer.encode(
                    between, "source", continues=index > 0 and not between[0].isalpha()
                )
                ids += part.ids
                spans += [span and (start + span[0], start + span[1]) for span in part.spans]
            if index < len(placeholder_ids):
                ids.append(placeholder_ids[index])
                spans.append((end, end + 1))
            start = end + 1
        return Encoding(ids, spans)


def _spaced(code: str, text: str, at: int) -> str:
    """A code that touched a word or number would be read as part of it."""
    before, after = (
        " " * neighbour.isalnum() for neighbour in (text[at - 1 : at], text[at + 1 : at + 2])
    )
    return before + code + after


def _code(index: int, written: str) -> str:
    numeric = written.lstrip("$£€")[:1].isdigit()
    return str(_NUMERIC_CODES[index]) if numeric else f"X{index + 1}"


def _distinct_numbers(segment: Segment) -> dict[int, str]:
    """By index, the spans that are numbers with digits unlike any others in the segment."""
    found = (_NUMBER.fullmatch(span.written) for span in segment.spans)
    numbers = {index: match for index, match in enumerate(found) if match}
    written_as: dict[str, set[str]] = {str(code): {""} for code in _NUMERIC_CODES}
    for match in numbers.values():
        written_as.setdefault(re.sub(r"\D", "", match[2]), set()).add(match[0])
    return {
        index: match[1] + match[2]
        for index, match in numbers.items()
        if len(written_as[re.sub(r"\D", "", match[2])]) == 1
        and not re.search(_pattern(match[2]), segment.text.text)
        and not _is_twelve_hour(segment, index)
    }


def _is_twelve_hour(segment: Segment, index: int) -> bool:
    """A model would turn 9:00 p.m. into 21:00, which could not be found."""
    following = [span.written for span in segment.spans[index + 1 : index + 2]]
    after = segment.text.text[segment.spans[index].at + 1 :][:4]
    return any(_AM_OR_PM.match(text.lstrip()) for text in (after, *following))


def _pattern(code: str) -> str:
    """Finds a code in an output. $1,234.5 may have become 1.234,5 $, and 9:30 may be 9 h 30."""
    if code.startswith("X"):
        return rf"(?<![A-Z\d]){code}(?!\d)"
    first, *groups = re.findall(r"\d+", code)
    digits = re.sub(r"\B(?=(?:\d{3})+$)", "[., ]?", first)
    for group in groups:
        digits += ("[., ]?" if len(group) == 3 else _SEPARATOR) + group
    number = rf"(?<![A-Z\d])(?<!\d[.,]){digits}(?![.,]?\d)"
    return f"(?:[$£€] ?)?{number}{_CURRENCY}?" if code[0] in "$£€" else number
