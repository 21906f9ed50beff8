"""Marks: inline markup, which a model never sees and which is put back around its output."""

import bisect
import re
from collections.abc import Iterable, Set
from dataclasses import dataclass

from sut_runtime.documents.mapped import Mapped

_EMPHASIS = [
    re.compile(r"(!?\[)[^\[\]]{1,300}+(\]\([^\s()]*+\))"),
    *(
        re.compile(rf"(?<![\w{sign[-1]}])({sign})[^\s{sign[-1]}].{{0,300}}?(?<=\S)({sign})(?!\w)")
        for sign in (r"\*\*\*", r"\*\*", r"\*", "~~")
    ),
]
_BRACKETS = {
    "(": re.compile(r"(?<!\w)(\()[^()]++(\))"),
    "[": re.compile(r"(?<!\w)(\[)[^\[\]]++(\])"),
}


@dataclass(eq=False, slots=True)
class Mark:
    start: int  # in the source
    end: int
    partner: "Mark | None" = None  # a mark that stands alone, such as a comment, is its own

    def pair_with(self, other: "Mark") -> None:
        self.partner, other.partner = other, self


class Marks:
    def __init__(self, source: str, marks: Iterable[Mark]) -> None:
        self._source = source
        self._marks = sorted(marks, key=lambda mark: mark.start)
        self._starts = [mark.start for mark in self._marks]
        self._by_start = {mark.start: mark for mark in self._marks}
        self._by_end = {mark.end: mark for mark in self._marks}

    def within(self, start: int, end: int) -> list[Mark]:
        first, last = (bisect.bisect_left(self._starts, at) for at in (start, end))
        return self._marks[first:last]

    def widened(self, start: int, end: int, *, enclosing: bool) -> tuple[int, int]:
        """With the marks at its edges whose partners are inside it, or at its other edge."""
        while True:
            before, after = self._by_end.get(start), self._by_start.get(end)
            if before and before.partner and start <= before.partner.start < end + enclosing:
                start = before.start
            elif after and after.partner and start <= after.partner.start < end:
                end = after.end
            else:
                return start, end

    def written(self, start: int, end: int, without: Iterable[Mark] = ()) -> str:
        parts = []
        for mark in without:
            parts.append(self._source[start : mark.start])
            start = mark.end
        return "".join(parts) + self._source[start:end]


def take_marks(line: Mapped, unknown: Set[str], *, markdown: bool) -> tuple[Mapped, list[Mark]]:
    """Take out Markdown's emphasis and links, and brackets that the model could not read."""
    patterns = [pattern for opening, pattern in _BRACKETS.items() if opening in unknown]
    if markdown and ("*" in line.text or "](" in line.text or "~~" in line.text):
        patterns = _EMPHASIS + patterns
    marks = []
    for pattern in patterns:
        spans = [match.span(group) for match in pattern.finditer(line.text) for group in (1, 2)]
        found = [Mark(*line.origin(*span)) for span in spans]
        for opening, closing in zip(found[::2], found[1::2], strict=True):
            opening.pair_with(closing)
        marks += found
        line = line.edited((*span, "") for span in spans)
    return line, marks
