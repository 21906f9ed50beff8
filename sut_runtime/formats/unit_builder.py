"""Builds the text of a unit from its words and its inline markup."""

from sut_runtime.formats.document import Document, Markup, Write
from sut_runtime.segmentation.protect import PLACEHOLDER


class UnitBuilder:
    def __init__(self, document: Document) -> None:
        self._document = document
        self._parts: list[str] = []
        self._unclosed: list[tuple[object, int]] = []  # each tag's key, and its markup's index
        self._depths: dict[object, int] = {}

    def build(self) -> str:
        return "".join(self._parts)

    def text(self, text: str) -> None:
        self._parts.append(text)

    def stand_in(self, written: str | Write, reads: str = PLACEHOLDER, tag: object = None) -> None:
        """Add markup that the model reads as one character, such as a space or a placeholder."""
        self._add(Markup(written, reads, tag=tag))

    def line_break(self, written: str | Write) -> None:
        """Add markup that no sentence crosses."""
        self._add(Markup(written, "\n"))

    def anchor(self, written: str | Write) -> None:
        """Add markup that moves with the word before it, such as a footnote's number."""
        self._add(Markup(written, partner=len(self._document.markup)))

    def lone(self, written: str | Write) -> None:
        """Add markup that no word may pass."""
        self._add(Markup(written))

    def open(self, key: object, written: str | Write, tag: object = None) -> None:
        """Add a start tag. If it is never closed, or another pair crosses it, it counts as lone."""
        self._unclosed.append((key, len(self._document.markup)))
        self._depths[key] = self._depths.get(key, 0) + 1
        self._add(Markup(written, tag=tag))

    def close(self, key: object, written: str | Write, tag: object = None) -> None:
        closing = Markup(written, tag=tag)
        while self._depths.get(key) and closing.partner is None:
            open_key, index = self._unclosed.pop()
            self._depths[open_key] -= 1
            if open_key == key:
                closing.partner = index
                self._document.markup[index].partner = len(self._document.markup)
        self._add(closing)

    def _add(self, markup: Markup) -> None:
        self._parts.append(self._document.refer(markup))
