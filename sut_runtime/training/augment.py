"""Variations on training pairs that teach a translator to copy, and to read long inputs."""

import random
import re
import string

from sut_kernels.shapes import END_ID, ModelShape
from sut_runtime.errors import InvalidValueError
from sut_runtime.text.sentencepiece import WORD_START, SentencePieceTokenizer
from sut_runtime.text.tokenizer import Tokenizer
from sut_runtime.training.corpus import Example, fits, placeholder_symbol
from sut_runtime.training.recipe import DataRecipe

Word = tuple[int, ...]

_NAME_OR_NUMBER = re.compile(rf"{WORD_START}([A-Z][a-z]{{2,}}|\d+)")
_EDGE_SHARE = 0.04  # of copy_share: pairs that get a placeholder before or after the sentence
_PLACEHOLDER_SHARE = 0.4  # of replaced words; the rest become made-up names or numbers
_MAX_JOINED = 4


class Augmenter:
    """`copy_share` of the names and numbers that stand on both sides of a pair are replaced by
    made-up ones or by placeholders. `join_share` of the pairs are joined to others."""

    def __init__(self, data: DataRecipe, tokenizer: Tokenizer, shape: ModelShape) -> None:
        self._data, self._tokenizer, self._shape = data, tokenizer, shape
        vocabulary = tokenizer.vocabularies["target"]
        self._symbols = vocabulary.symbols
        if (data.copy_share or data.join_share) and shape.encoder is None:
            raise InvalidValueError("data.copy_share and data.join_share are for translators")
        shared = self._symbols == tokenizer.vocabularies["source"].symbols
        if data.copy_share and not (shared and isinstance(tokenizer, SentencePieceTokenizer)):
            raise InvalidValueError(
                "data.copy_share needs one SentencePiece vocabulary for both sides"
            )
        symbols = map(placeholder_symbol, range(len(vocabulary)))
        self._placeholders = vocabulary.ids(symbol for symbol in symbols if symbol in vocabulary)
        self._continues_word = [symbol.isalnum() for symbol in self._symbols]
        self._syllables = [s for s in self._symbols if s.isalpha() and s.islower() and len(s) <= 3]

    def __call__(self, examples: list[Example], rng: random.Random) -> list[Example]:
        """One pass over `examples`, shuffled, with each of them in it once."""
        waiting = rng.sample(examples, len(examples))
        varied = []
        while waiting:
            # A group has three pairs on average, which the odds of starting one allow for.
            odds = self._data.join_share / (3 - 2 * self._data.join_share)
            size = rng.randint(2, _MAX_JOINED) if rng.random() < odds else 1
            group = [waiting.pop() for _ in range(min(size, len(waiting)))]
            unused = rng.sample(self._placeholders, len(self._placeholders))
            parts = [self._vary(example, unused, rng) for example in group]
            joined = Example(
                [*(i for part in parts for i in part.source[:-1]), END_ID],
                [*(i for part in parts for i in part.target[:-1]), END_ID],
            )
            changed = len(group) > 1 or parts[0] is not group[0]
            varied += [joined] if changed and fits(joined, self._shape) else group
        return varied

    def _vary(self, example: Example, unused: list[int], rng: random.Random) -> Example:
        if rng.random() >= self._data.copy_share:
            return example
        source, target = self._words(example.source), self._words(example.target)
        for word in dict.fromkeys(source):
            text = "".join(self._symbols[i] for i in word)
            if source.count(word) == target.count(word) and _NAME_OR_NUMBER.fullmatch(text):
                new = self._stand_in(text, unused, rng)
                source, target = ([new if w == word else w for w in ws] for ws in (source, target))
        if unused and rng.random() < _EDGE_SHARE:
            placeholder, place = (unused.pop(),), rng.choice((0, -1))
            source.insert(place, placeholder)
            target.insert(place, placeholder)
        return Example([i for word in source for i in word], [i for word in target for i in word])

    def _words(self, ids: list[int]) -> list[Word]:
        starts = [at for at, i in enumerate(ids) if at == 0 or not self._continues_word[i]]
        return [tuple(ids[a:b]) for a, b in zip(starts, [*starts[1:], len(ids)], strict=True)]

    def _stand_in(self, text: str, unused: list[int], rng: random.Random) -> Word:
        if unused and rng.random() < _PLACEHOLDER_SHARE:
            return (unused.pop(),)
        if text[-1].isdigit() or not self._syllables:
            made_up = str(rng.randrange(2, 10 ** rng.randint(1, 6)))
        else:
            syllables = rng.choices(self._syllables, k=rng.randint(1, 3))
            made_up = rng.choice(string.ascii_uppercase) + "".join(syllables)
        return tuple(self._tokenizer.encode(made_up, "target").ids)
