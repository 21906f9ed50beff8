"""From offsets into units to offsets into a file, where escapes and markup make them differ."""

import bisect
import re
from collections.abc import Sequence

from sut_runtime.formats.document import REFERENCE, SEPARATOR, Document
from sut_runtime.text.tokenizer import Span

_WORD = re.compile(rf"{REFERENCE.pattern}|\w+|\S")
_REACH = 400  # characters of the file in which a unit's next word is looked for


class Offsets:
    """Each word is looked for after the one before it. One that is not found takes no room."""

    def __init__(self, document: Document, units: str, file: str, extents: Sequence[Span]) -> None:
        """`extents` has each unit's place in the file. The search waits for the first call."""
        self._markup, self._units, self._file, self._extents = document.markup, units, file, extents
        self._starts: list[int] = []  # of the words, in `units`
        self._places: list[Span] = []

    def _find_words(self) -> None:
        file, offset = self._file, 0
        for text, (at, end) in zip(self._units.split(SEPARATOR), self._extents, strict=False):
            for match in _WORD.finditer(text):
                word = self._markup[int(match[1])].written if match[1] else match[0]
                word = word if isinstance(word, str) else ""
                start = file.find(word, at, min(at + _REACH + len(word), end))
                start, at = (at, at) if start < 0 else (start, start + len(word))
                self._starts.append(offset + match.start())
                self._places.append((start, at))
            offset += len(text) + 1

    def __call__(self, span: Span) -> Span:
        if not self._starts:
            self._find_words()
        start, end = span
        first = max(bisect.bisect_right(self._starts, start) - 1, 0)
        last = max(bisect.bisect_left(self._starts, end) - 1, first)
        start, end = self._within(first, start), self._within(last, end)
        return start, max(start, end)

    def _within(self, word: int, offset: int) -> int:
        start, end = self._places[word]
        return min(max(start + offset - self._starts[word], start), end)
