"""The table between a tokenizer's pieces and a model's ids."""

from collections.abc import Iterable

from sut_kernels.shapes import UNKNOWN_ID

SPECIAL_SYMBOLS = ("<s>", "<pad>", "</s>", "<unk>")


class Vocabulary:
    def __init__(self, symbols: Iterable[str]) -> None:
        self.symbols = list(symbols)
        # The specials are left out, so that text which looks like one stays text.
        # Of two equal symbols the later wins, as fairseq's overwrite flag has it.
        self._ids = {s: i for i, s in enumerate(self.symbols) if i >= len(SPECIAL_SYMBOLS)}

    def __len__(self) -> int:
        return len(self.symbols)

    def __contains__(self, piece: str) -> bool:
        return piece in self._ids

    def ids(self, pieces: Iterable[str]) -> list[int]:
        return [self._ids.get(piece, UNKNOWN_ID) for piece in pieces]
