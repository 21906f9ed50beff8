"""Text that remembers where each of its characters came from."""

import re
from array import array
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import regex

Edit = tuple[int, int, str]  # start, end, replacement
Pattern = re.Pattern[str] | regex.Pattern[str]


@dataclass(frozen=True, slots=True)
class Mapped:
    """An edited text in which `text[i]` stands for `source[starts[i]:ends[i]]`.

    Neither sequence ever falls. They are ranges until the first edit, and arrays after it, since a
    list would take 40 bytes for each offset.
    """

    text: str
    starts: Sequence[int]
    ends: Sequence[int]

    @classmethod
    def of(cls, text: str, offset: int = 0) -> "Mapped":
        end = offset + len(text)
        return cls(text, range(offset, end), range(offset + 1, end + 1))

    @classmethod
    def joined(cls, parts: Sequence["Mapped"]) -> "Mapped":
        starts, ends = array("i"), array("i")
        for part in parts:
            starts.extend(part.starts)
            ends.extend(part.ends)
        return cls("".join(part.text for part in parts), starts, ends)

    def __getitem__(self, part: slice) -> "Mapped":
        return Mapped(self.text[part], self.starts[part], self.ends[part])

    def origin(self, start: int, end: int) -> tuple[int, int]:
        """Return the stretch of the source that `text[start:end]` stands for."""
        if start < end:
            return self.starts[start], self.ends[end - 1]
        point = self.ends[start - 1] if start else self.starts[0] if self.text else 0
        return point, point

    def edited(self, edits: Iterable[Edit]) -> "Mapped":
        """Apply edits, which must be in order and must not overlap."""
        if not (edits := list(edits)):
            return self
        starts, ends, done = array("i"), array("i"), 0
        for start, end, new in edits:
            if len(new) != end - start:  # Each new character stands for all of the old ones.
                first, last = self.origin(start, end)
                starts.extend(self.starts[done:start])
                starts.extend([first] * len(new))
                ends.extend(self.ends[done:start])
                ends.extend([last] * len(new))
                done = end
        starts.extend(self.starts[done:])
        ends.extend(self.ends[done:])
        return Mapped(spliced(self.text, edits), starts, ends)

    def sub(self, pattern: Pattern, new: str | Callable[[Any], str]) -> "Mapped":
        """Replace as `re.sub` does, except that a string is taken literally."""
        found = ((m, new if isinstance(new, str) else new(m)) for m in pattern.finditer(self.text))
        return self.edited((*match.span(), text) for match, text in found if text != match[0])

    def strip(self, characters: str) -> "Mapped":
        start = len(self.text) - len(self.text.lstrip(characters))
        length = len(self.text.strip(characters))
        return self if length == len(self.text) else self[start : start + length]


def spliced(text: str, edits: Iterable[Edit], start: int = 0, end: int | None = None) -> str:
    """Return `text[start:end]` with the edits applied, which must be in order and inside it."""
    parts: list[str] = []
    for edit_start, edit_end, new in edits:
        parts += (text[start:edit_start], new)
        start = edit_end
    return "".join(parts) + text[start:end]
