"""What a model's vocabulary can spell."""

import functools

from sut_kernels.shapes import UNKNOWN_ID
from sut_runtime.documents.protect import LETTERS
from sut_runtime.text.tokenizer import Language, Tokenizer

_CACHED_WORDS = 50_000


class VocabularyCoverage:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        vocabulary = tokenizer.vocabularies["source"]
        # An imported vocabulary may lack some of its tokenizer's pieces. Then a letter can be
        # unknown alone and known in a word, or the other way round, and only the word can tell.
        self._by_word = not tokenizer.pieces() <= set(vocabulary.symbols)
        letters = (c for symbol in vocabulary.symbols for c in symbol if c.isalpha())
        self._known = set(letters if self._by_word else ())  # no larger than the alphabet
        self._is_unknown = functools.lru_cache(_CACHED_WORDS)(
            lambda word: UNKNOWN_ID in tokenizer.encode(word, "source").ids
        )

    def unknown(self, text: str) -> set[str]:
        """The characters, and the runs of letters, that the model could not read as they are."""
        new = set(text) - self._known
        unknown = {c for c in new if not (c.isspace() or self._tokenizer.spells(c))}
        self._known |= new - unknown
        if self._by_word:  # those in capitals will be lowered first
            words = (word for word in LETTERS.findall(text) if len(word) > 1)
            unknown |= {w for w in words if self._is_unknown(w.lower() if w.isupper() else w)}
        return unknown

    def tokens(self, word: str) -> int:
        return len(self._tokenizer.encode(word, "source").ids)

    def is_common(self, word: str, language: Language = "source") -> bool:
        """Whether the word, in exactly this case, has a token of its own."""
        ids = self._tokenizer.encode(word, language).ids
        return len(ids) == 1 and ids[0] != UNKNOWN_ID
