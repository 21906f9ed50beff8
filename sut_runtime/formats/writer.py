"""Putting a document's translated units into its regions."""

import bisect
from collections.abc import Callable, Iterable

from sut_runtime.formats.document import SEPARATOR, Document, Markup
from sut_runtime.text.tokenizer import Span


class Writer:
    """`push` takes the translated units as they come, and gives the file as far as it is final."""

    def __init__(self, document: Document, source: str, target: str) -> None:
        self.document, self.source_language, self.target = document, source, target
        self.warnings = dict(document.warnings)
        self.spans: list[Span] = []  # for each unit, where its region is in the output
        self._regions = sorted(
            document.regions,
            key=lambda region: (region.start, region.end > region.start, -region.end),
        )
        self._starts = [region.start for region in self._regions]
        self._texts: list[str] = []
        self._unfinished: list[str] = []  # of the next unit
        self._next_region = self._copied = self._length = 0
        self._writing = [-1]  # then the regions that are being written, outermost first

    def push(self, translated: str) -> str:
        *ends, rest = translated.split(SEPARATOR)
        for end in ends:
            self._texts.append("".join([*self._unfinished, end]))
            self._unfinished.clear()
        self._unfinished.append(rest)
        source, parts = self.document.source, list[str]()
        while self._next_region < len(self._regions):
            region = self._regions[self._next_region]
            if region.needs > len(self._texts) or self._awaits(self._next_region) > len(
                self._texts
            ):
                return "".join(parts)
            before, own = source[self._copied : region.start], self._write(self._next_region)
            start = self._length + len(before)
            self._copied, self._length = region.end, start + len(own)
            self.spans += [(start, self._length)] * (region.needs - len(self.spans))
            self._next_region = self._after(self._next_region)
            parts += (before, own)
        parts.append(source[self._copied :])
        self._copied = len(source)
        return "".join(parts)

    # The rest is for the regions' functions.

    def copy(self, start: int, end: int) -> str:
        """Of the source inside the region that is being written, with the regions in it written too."""
        index, parts = (
            max(bisect.bisect_left(self._starts, start), self._writing[-1] + 1),
            list[str](),
        )
        while index < len(self._regions) and (region := self._regions[index]).start < end:
            parts += (self.document.source[start : region.start], self._write(index))
            start, index = region.end, self._after(index)
        return "".join(parts) + self.document.source[start:end]

    def changed(self, unit: int) -> bool:
        return self._texts[unit] != self.document.units[unit].text

    def pieces(self, unit: int) -> list[str | Markup]:
        """Of its translation. A line break with no word after it or before it is left out."""
        pieces: list[str | Markup] = []
        for piece in self.document.pieces(self._texts[unit]):
            after_space = not pieces or _is_space(pieces[-1])
            if _is_space(piece) and pieces and isinstance(pieces[-1], str):
                pieces[-1] = pieces[-1].rstrip(" ")
            if not (_is_space(piece) and after_space):
                pieces.append(piece)
        return pieces[:-1] if pieces and _is_space(pieces[-1]) else pieces

    def written(self, markup: Markup) -> str:
        return markup.written if isinstance(markup.written, str) else markup.written(self)

    def joined(self, unit: int, escape: Callable[[str], str] = str) -> str:
        """Its translation, with the text escaped and the markup as it was."""
        return self.join(self.pieces(unit), escape)

    def join(self, pieces: Iterable[str | Markup], escape: Callable[[str], str] = str) -> str:
        parts, text = list[str](), list[str]()
        for piece in pieces:
            if isinstance(piece, str) or piece.is_text:
                text.append(piece if isinstance(piece, str) else self.written(piece))
            else:
                parts += (escape("".join(text)), self.written(piece))
                text = []
        return "".join(parts) + escape("".join(text))

    def warn(self, code: str, offset: int, message: str) -> None:
        """Only the first of each kind is kept."""
        self.warnings.setdefault(code, f"{message} ({self.document.place(offset)})")

    def _write(self, index: int) -> str:
        self._writing.append(index)
        try:
            return self._regions[index].write(self)
        finally:
            self._writing.pop()

    def _awaits(self, index: int) -> int:
        return max(region.awaits for region in self._regions[index : self._after(index)])

    def _after(self, index: int) -> int:
        """The next region that is not inside this one."""
        return bisect.bisect_left(self._starts, self._regions[index].end, index + 1)


def _is_space(piece: str | Markup) -> bool:
    return isinstance(piece, Markup) and piece.reads == " " and not piece.is_text
