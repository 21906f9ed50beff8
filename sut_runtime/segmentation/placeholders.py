"""Gives a model placeholders for a segment's protected spans, and finds them in its output.

A model that was trained with placeholder tokens gets those. Any other gets short made-up codes,
such as X1, which models copy. A word of the source that looks like a code is itself protected.
"""

import functools
import itertools
import re

from sut_runtime.segmentation.mapped import Mapped
from sut_runtime.segmentation.protect import MARKER, PLACEHOLDER
from sut_runtime.segmentation.segment import ABBREVIATION, Segment
from sut_runtime.text.tokenizer import Detokenizer, Encoding, Span, Tokenizer

MAX_SPANS = 16
# In an output, NUMBERED_MARKERS[i] stands for span i of the segment. They are noncharacters too.
NUMBERED_MARKERS = "".join(map(chr, range(0xFDE0, 0xFDE0 + MAX_SPANS)))
RESERVED = re.compile("[\ufdd0-\ufdef]")
_FIRST_NUMERIC_CODE = 101
_SEPARATOR = r"(?:[.,:]| ?h ?)"


class Placeholders:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        # Most sentences are encoded twice in a row: to see whether they fit, and for the model.
        self.encode_text = functools.lru_cache(1)(lambda text: tokenizer.encode(text, "source"))
        self._ids = tokenizer.placeholder_ids[:MAX_SPANS]
        self.capacity = len(self._ids) or MAX_SPANS

    def encode(self, segment: Segment) -> Encoding:
        """Tokenize a segment. The spans of the result are offsets into the source."""
        text = segment.text
        if segment.spans:
            text = text.edited(
                (s.at, s.at + 1, _spaced(code, text.text, s.at))
                for s, code in zip(segment.spans, self._codes(segment), strict=True)
                if code
            )
        end = len(text.text)
        if segment.frame == "brackets":
            text = text.edited([(0, 0, "("), (end, end, ")")])
        elif segment.frame == "other ending":
            text = text[: end - 1] if text.text[-1] in ".!" else text.edited([(end, end, ".")])
        if segment.drops_dots:
            dots = (
                match.start() + at
                for match in ABBREVIATION.finditer(text.text)
                for at, sign in enumerate(match[0])
                if sign == "."
            )
            text = text.edited((at, at + 1, "") for at in dots)
        if self._ids:
            ids = [i for i, s in zip(self._ids, segment.spans, strict=False) if not s.stand_in]
            encoding = self._with_placeholders(text.text, ids)
        else:
            encoding = self.encode_text(text.text)
        return Encoding(encoding.ids, [span and text.origin(*span) for span in encoding.spans])

    def detokenizer(self) -> Detokenizer:
        return self._tokenizer.detokenizer(placeholder=PLACEHOLDER)

    def find(self, segment: Segment, ids: list[int], output: Detokenizer) -> Mapped:
        """Replace each placeholder in the output with its numbered marker. Drop invented ones."""
        text, markers = Mapped.of(output.text), NUMBERED_MARKERS[: len(segment.spans)]
        by_id = dict(zip(self._ids, markers, strict=False))
        tokens = zip(ids, output.spans, strict=True) if by_id else ()
        by_end = {span[1]: by_id[i] for i, span in tokens if span and i in by_id}
        text = text.sub(RESERVED, lambda match: by_end.get(match.end(), ""))
        if markers and any(codes := self._codes(segment)):
            waiting: dict[str, list[str]] = {}  # Two spans may have the same code.
            for code, marker in zip(codes, markers, strict=True):
                if code:
                    waiting.setdefault(f"({_pattern(code)})", []).append(marker)
            queues = list(waiting.values())

            def next_marker(match: re.Match[str]) -> str:
                queue = queues[(match.lastindex or 1) - 1]
                return queue.pop(0) if len(queue) > 1 else queue[0]

            text = text.sub(re.compile("|".join(waiting)), next_marker)
        return text

    def _codes(self, segment: Segment) -> list[str]:
        """Return the code for each span, or "" where the model reads a placeholder token."""
        if self._ids:
            return [span.stand_in for span in segment.spans]
        used = re.findall(r"\d+", segment.text.text)
        numbers = (n for n in map(str, itertools.count(_FIRST_NUMERIC_CODE)) if n not in used)
        return [
            span.stand_in or (number if _is_numeric(span.written) else f"X{index + 1}")
            for index, (span, number) in enumerate(zip(segment.spans, numbers, strict=False))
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


def numbered_text(segment: Segment) -> str:
    """Return the segment's text with the numbered markers that an output has for its spans."""
    markers = iter(NUMBERED_MARKERS)
    return MARKER.sub(lambda _: next(markers), segment.text.text)


def _spaced(code: str, text: str, at: int) -> str:
    """Put a space between a code and a word or number, or the model would read them as one."""
    return " " * text[at - 1 : at].isalnum() + code + " " * text[at + 1 : at + 2].isalnum()


def _is_numeric(written: str) -> bool:
    return written.lstrip("-$£€")[:1].isdigit()


def _pattern(code: str) -> str:
    """Return a pattern that finds a code in an output, where 11:47 may have become 11 h 47."""
    if code.startswith("X"):
        return rf"(?<![A-Z\d]){code}(?!\d)"
    digits = _SEPARATOR.join(re.findall(r"\d+", code))
    return rf"(?<![A-Z\d])(?<!\d[.,]){digits}(?![.,]?\d)"
