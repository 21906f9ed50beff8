"""Text that remembers where each of its characters came from."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import regex

Edit = tuple[int, int, str]  # start, end, replacement
Pattern = re.Pattern[str] | regex.Pattern[str]


@dataclass(frozen=True, slots=True)
class Mapped:
    """`text[i]` stands for `origin[starts[i]:ends[i]]`. Both lists rise."""

    text: str
    starts: Sequence[int]
    ends: Sequence[int]

    @classmethod
    def of(cls, text: str, offset: int = 0) -> "Mapped":
        end = offset + len(text)
        return cls(text, range(offset, end), range(offset + 1, end + 1))

    @classmethod
    def joined(cls, parts: Sequence["Mapped"]) -> "Mapped":
        starts: list[int] = []
        ends: list[int] = []
        for part in parts:
            starts += part.starts
            ends += part.ends
        return cls("".join(part.text for part in parts), starts, ends)

    def __getitem__(self, part: slice) -> "Mapped":
        return Mapped(self.text[part], self.starts[part], self.ends[part])

    def origin(self, start: int, end: int) -> tuple[int, int]:
        """What `text[start:end]` stands for."""
        if start < end:
            return self.starts[start], self.ends[end - 1]
        point = self.ends[start - 1] if start else self.starts[0] if self.text else 0
        return point, point

    def edited(self, edits: Iterable[Edit]) -> "Mapped":
        """The edits are in order and do not overlap."""
        texts: list[str] = []
        starts: list[int] = []
        ends: list[int] = []
        done = 0
        for start, end, new in edits:
            texts += (self.text[done:start], new)
            kept = slice(done, end if len(new) == end - start else start)
            starts += self.starts[kept]
            ends += self.ends[kept]
            if len(new) != end - start:  # each new character stands for all of the old
                first, last = self.origin(start, end)
                starts += [first] * len(new)
                ends += [last] * len(new)
            done = end
        if not texts:
            return self
        starts += self.starts[done:]
        ends += self.ends[done:]
        return Mapped("".join(texts) + self.text[done:], starts, ends)

    def sub(self, pattern: Pattern, new: str | Callable[[Any], str]) -> "Mapped":
        """As `re.sub`, where a string is taken literally."""
        found = ((m, new if isinstance(new, str) else new(m)) for m in pattern.finditer(self.text))
        return self.edited((*match.span(), text) for match, text in found if text != match[0])

    def strip(self, characters: str) -> "Mapped":
        start = len(self.text) - len(self.text.lstrip(characters))
        length = len(self.text.strip(characters))
        return self if length == len(self.text) else self[start : start + length]
