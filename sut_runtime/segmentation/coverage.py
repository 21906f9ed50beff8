"""Tells what a model's vocabulary can spell, and which words are common in it."""

import functools

from sut_runtime.segmentation.protect import LETTERS
from sut_runtime.text.tokenizer import Language, Tokenizer

_CACHED_WORDS = 50_000
_BROAD_FROM_PIECES = 16_000
_NAME_RANK_RATIO = 3


class VocabularyCoverage:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        vocabulary = tokenizer.vocabularies["source"]
        # A large vocabulary comes from much text of many kinds, and has most words whole.
        self.is_broad = len(vocabulary) >= _BROAD_FROM_PIECES
        # An imported vocabulary may lack some of its tokenizer's pieces. Then a letter can be
        # unknown alone and known in a word, or the other way round, and only the word can tell.
        self._by_word = not tokenizer.pieces() <= set(vocabulary.symbols)
        letters = (c for symbol in vocabulary.symbols for c in symbol if c.isalpha())
        self._known = set(letters if self._by_word else ())  # It grows only to the alphabet's size.
        self._is_unknown = functools.lru_cache(_CACHED_WORDS)(
            lambda word: vocabulary.has_unknown(tokenizer.encode(word, "source").ids)
        )

    def unknown(self, text: str) -> set[str]:
        """Return the characters and words of the text that the model cannot read as they are."""
        new = set(text) - self._known
        unknown = {c for c in new if not (c.isspace() or self._tokenizer.spells(c))}
        self._known |= new - unknown
        if self._by_word:  # A word in capitals will be lowered before the model reads it.
            words = (word for word in LETTERS.findall(text) if len(word) > 1)
            unknown |= {w for w in words if self._is_unknown(w.lower() if w.isupper() else w)}
        return unknown

    def can_write(self, character: str) -> bool:
        ids = self._tokenizer.encode(character, "target").ids
        return not self._tokenizer.vocabularies["target"].has_unknown(ids)

    def tokens(self, word: str) -> int:
        return len(self._tokenizer.encode(word, "source").ids)

    def is_name(self, word: str) -> bool:
        """Whether this capitalised word is far commoner with its capital than without it."""
        upper, lower = (self._tokenizer.encode(w, "source").ids for w in (word, word.lower()))
        if len(upper) == len(lower) == 1:  # A vocabulary lists its commonest pieces first.
            return upper[0] * _NAME_RANK_RATIO < lower[0]
        return len(upper) < len(lower)

    def is_common(self, word: str, language: Language = "source") -> bool:
        """Whether the word, in exactly this case, has a token of its own."""
        ids = self._tokenizer.encode(word, language).ids
        return len(ids) == 1 and not self._tokenizer.vocabularies[language].has_unknown(ids)
