"""The table between a tokenizer's pieces and a model's ids."""

from collections.abc import Collection, Iterable

# The first four symbols of a fairseq vocabulary, and so of every SUT's.
FAIRSEQ_SYMBOLS = ("<s>", "<pad>", "</s>", "<unk>")
START_ID, PAD_ID, END_ID, UNKNOWN_ID = range(4)

UNKNOWN_TEXT = "<unk>"  # how an unknown token is written in an output


class Vocabulary:
    def __init__(
        self,
        symbols: Iterable[str],
        *,
        unknown_id: int = UNKNOWN_ID,
        control_ids: Collection[int] = (START_ID, PAD_ID, END_ID),
        unused_ids: Collection[int] = (),
    ) -> None:
        """A control token, such as the end or a language, is written as nothing.

        An unused id has a row in the model but stands for no text. It counts as unknown.
        """
        self.symbols = list(symbols)
        self.unknown_id = unknown_id
        self.unknown_ids = frozenset([unknown_id, *unused_ids])
        self.control_ids = frozenset(control_ids) - self.unknown_ids
        self.controls = {self.symbols[i]: i for i in sorted(self.control_ids)}
        # Only ordinary pieces can be looked up, so text that looks like a special token stays
        # text. Of two equal symbols the later wins, as fairseq's overwrite flag has it.
        special = self.control_ids | self.unknown_ids
        self._ids = {symbol: i for i, symbol in enumerate(self.symbols) if i not in special}

    def __len__(self) -> int:
        return len(self.symbols)

    def __contains__(self, piece: str) -> bool:
        return piece in self._ids

    def ids(self, pieces: Iterable[str]) -> list[int]:
        return [self._ids.get(piece, self.unknown_id) for piece in pieces]

    def has_unknown(self, ids: Iterable[int]) -> bool:
        return not self.unknown_ids.isdisjoint(ids)
