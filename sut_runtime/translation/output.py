"""A translated text: its source, with a piece in the place of each part."""

from collections.abc import Iterator
from typing import NamedTuple

from sut_runtime.formats.translatable import Translatable
from sut_runtime.text.tokenizer import Span
from sut_runtime.translation.foreign_lines import ForeignLines
from sut_runtime.translation.part import Piece


class Outcome(NamedTuple):
    """A finished passage. It has no pieces if its stage could read none of it, and is copied."""

    span: Span
    model: str
    confidence: float | None
    pieces: tuple[Piece, ...]


class TranslatedText:
    def __init__(self, document: Translatable, passages: int, foreign_lines: ForeignLines) -> None:
        self.document, self.foreign_lines = document, foreign_lines
        self.outcomes: list[Outcome | None] = [None] * passages  # None until it is finished

    @property
    def written(self) -> list[Outcome]:
        """The passages that a model wrote."""
        return [outcome for outcome in self.outcomes if outcome and outcome.pieces]

    @property
    def pieces(self) -> list[Piece]:
        return [piece for outcome in self.written for piece in outcome.pieces]

    def between(self, end: int, start: int, joint: str) -> str:
        """The source from one piece's `end` to the next one's `start`; `joint` if they touch."""
        return joint if 0 < end == start else self.document.copied(end, start)

    def joined(self, rank: int = 0) -> str:
        """The whole text. With a `rank`, each piece gives that alternative, or else its last."""
        return "".join(self._stretches(rank))

    def spans(self) -> list[Span]:
        """Where each piece is in the whole text."""
        ends, spans = 0, []
        for number, stretch in enumerate(self._stretches(0)):
            if number % 2:
                spans.append((ends, ends + len(stretch)))
            ends += len(stretch)
        return spans

    def _stretches(self, rank: int) -> Iterator[str]:
        """Copied text and pieces, in turn."""
        end = 0
        for piece in self.pieces:
            yield self.between(end, piece.span[0], piece.joint)
            yield piece.hypotheses[: rank + 1][-1].text if rank else piece.text
            end = piece.span[1]
        yield self.document.copied(end, None)
