"""A tokenizer of whole symbols, for tasks: every run of characters between spaces is one token."""

import re
from collections import Counter
from collections.abc import Iterable

from sut_runtime.text.pieces import WORD_START, PieceTokenizer
from sut_runtime.text.tokenizer import Language, Span
from sut_runtime.text.vocabulary import FAIRSEQ_SYMBOLS, Vocabulary

_SYMBOL = re.compile(r"\S+")


class SymbolTokenizer(PieceTokenizer):
    """This tokenizer has no file, since its vocabulary defines it."""

    def __init__(self, source: Vocabulary, target: Vocabulary) -> None:
        super().__init__(b"", source, target)

    @classmethod
    def of_texts(cls, texts: Iterable[str]) -> "SymbolTokenizer":
        """Build a vocabulary of all the symbols in the texts, with the commonest first."""
        counts = Counter(symbol for text in texts for symbol in _SYMBOL.findall(text))
        symbols = (WORD_START + symbol for symbol, _ in counts.most_common())
        vocabulary = Vocabulary([*FAIRSEQ_SYMBOLS, *symbols])
        return cls(vocabulary, vocabulary)

    def split(self, text: str, language: Language) -> tuple[list[str], list[Span]]:
        found = list(_SYMBOL.finditer(text))
        return [WORD_START + match[0] for match in found], [match.span() for match in found]

    def pieces(self) -> set[str]:
        return set(self.vocabularies["source"].symbols[len(FAIRSEQ_SYMBOLS) :])
