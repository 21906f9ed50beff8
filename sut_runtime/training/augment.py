"""Variations on training pairs that teach a translator to copy, and to read untidy inputs."""

import random
import re
import string

from sut_runtime.errors import InvalidValueError
from sut_runtime.families.sut_config import ModelShape
from sut_runtime.text.pieces import WORD_START
from sut_runtime.text.sentencepiece import SentencePieceTokenizer
from sut_runtime.text.tokenizer import Tokenizer
from sut_runtime.text.vocabulary import END_ID
from sut_runtime.training.examples import Example, fits
from sut_runtime.training.lexicon import Word, learn_lexicon
from sut_runtime.training.recipe import DataRecipe

_NAME_OR_NUMBER = re.compile(rf"{WORD_START}([A-Z][a-z]{{2,}}|\d+)")
_OPENING = re.compile(rf"{WORD_START}[A-Z][a-z]{{1,3}}")
_EDGE_SHARE = 0.04  # of copy_share: pairs that get a placeholder before or after the sentence
_NOUN_SHARE = 0.3  # of copy_share: pairs in which nouns become placeholders too
_PLACEHOLDER_SHARE = 0.4  # of replaced words; the rest become made-up names or numbers
_MAX_JOINED = 4
_ENCLOSURES = (('"', '"'), ('"', '"'), ("“", "”"), ("(", ")"))  # plain quotes twice as often
_ENCLOSING_MARK = re.compile('["„“”«»()]')
_LEXICON_PAIRS = 200_000  # enough to find the common nouns


class Augmenter:
    """Makes each epoch's examples. Each setting is the share of the pairs that it changes.

    `copy_share`: names and numbers found on both sides become made-up ones, or placeholders.
    `lookalike_share` (of the made-up names): they start like a word, as Noah starts with "No".
    `bare_share`: the full stop goes, as in labels and chat. Single words are added as pairs too.
    `quote_share`: both sides get the same quotes or brackets. `join_share`: pairs are joined.
    """

    def __init__(
        self, examples: list[Example], data: DataRecipe, tokenizer: Tokenizer, shape: ModelShape
    ) -> None:
        self._examples = examples
        self._data, self._tokenizer, self._shape = data, tokenizer, shape
        vocabulary = tokenizer.vocabularies["target"]
        self._symbols = vocabulary.symbols
        rewrites = data.copy_share or data.bare_share or data.quote_share
        if (rewrites or data.join_share or data.lookalike_share) and shape.encoder is None:
            raise InvalidValueError(
                "copy_share, lookalike_share, join_share, bare_share and quote_share "
                "are for translators"
            )
        if data.lookalike_share and not data.copy_share:
            raise InvalidValueError("lookalike_share shapes copy_share's names; set that too")
        shared = self._symbols == tokenizer.vocabularies["source"].symbols
        suits = shared and isinstance(tokenizer, SentencePieceTokenizer)
        if rewrites and not suits:
            raise InvalidValueError(
                "copy_share, bare_share and quote_share need one SentencePiece vocabulary "
                "for both sides"
            )
        self._placeholders = tokenizer.placeholder_ids
        self._continues_word = [symbol.isalnum() for symbol in self._symbols]
        self._syllables = [s for s in self._symbols if s.isalpha() and s.islower() and len(s) <= 3]
        self._openings = [s.lstrip(WORD_START) for s in self._symbols if _OPENING.fullmatch(s)]
        if data.lookalike_share and not self._openings:
            raise InvalidValueError(
                "lookalike_share needs a vocabulary with capitalised pieces in Latin letters"
            )
        self._lexicon = learn_lexicon(
            (self._inner_words(example.source), self._inner_words(example.target))
            for example in (examples[:_LEXICON_PAIRS] if data.copy_share or data.bare_share else [])
        )

    def __call__(self, rng: random.Random) -> list[Example]:
        """Returns one epoch: every example once, shuffled and varied."""
        waiting = rng.sample(self._examples, len(self._examples))
        varied = []
        while waiting:
            # A group has three pairs on average, which the odds of starting one allow for.
            odds = self._data.join_share / (3 - 2 * self._data.join_share)
            size = rng.randint(2, _MAX_JOINED) if rng.random() < odds else 1
            group = [waiting.pop() for _ in range(min(size, len(waiting)))]
            unused = rng.sample(self._placeholders, len(self._placeholders))
            parts = [self._vary(self._quote(example, rng), unused, rng) for example in group]
            if len(group) == 1 and rng.random() < self._data.bare_share:
                parts = [self._bare(parts[0], rng)]
            joined = Example(
                [*(i for part in parts for i in part.source[:-1]), END_ID],
                [*(i for part in parts for i in part.target[:-1]), END_ID],
            )
            changed = len(group) > 1 or parts[0] is not group[0]
            varied += [joined] if changed and fits(joined, self._shape) else group
        return varied + (self._single_words(rng) if self._data.bare_share else [])

    def _quote(self, example: Example, rng: random.Random) -> Example:
        if not _happens(self._data.quote_share, rng):
            return example
        texts = [self._tokenizer.decode(ids[:-1]) for ids in (example.source, example.target)]
        if any(map(_ENCLOSING_MARK.search, texts)):
            return example
        before, after = rng.choice(_ENCLOSURES)
        sides = (self._tokenizer.encode(before + text + after, "source").ids for text in texts)
        return Example(*([*ids, END_ID] for ids in sides))

    def _vary(self, example: Example, unused: list[int], rng: random.Random) -> Example:
        if rng.random() >= self._data.copy_share:
            return example
        source, target = self._words(example.source), self._words(example.target)
        for word in dict.fromkeys(source):
            text = self._text(word)
            if source.count(word) == target.count(word) and _NAME_OR_NUMBER.fullmatch(text):
                new = self._replacement(text, unused, rng)
                source, target = ([new if w == word else w for w in ws] for ws in (source, target))
        for word in source[1:] if rng.random() < _NOUN_SHARE else ():
            partner = self._lexicon.get(word, ())
            once = source.count(word) == target.count(partner) == 1
            if unused and once and partner != target[0] and self._is_name_or_noun(partner):
                source[source.index(word)] = target[target.index(partner)] = (unused.pop(),)
        if unused and rng.random() < _EDGE_SHARE:
            placeholder, place = (unused.pop(),), rng.choice((0, -1))
            source.insert(place, placeholder)
            target.insert(place, placeholder)
        return Example([i for word in source for i in word], [i for word in target for i in word])

    def _bare(self, example: Example, rng: random.Random) -> Example:
        """Drops the full stop, and half the time also the source's first capital."""
        source, target = example.source, example.target
        if len(source) > 2 and len(target) > 2 and self._text((source[-2], target[-2])) == "..":
            source, target = [*source[:-2], END_ID], [*target[:-2], END_ID]
        first = self._words(source)[0]
        text = self._text(first).lstrip(WORD_START)
        if text.isalpha() and rng.random() < 0.5:
            source = [*self._tokenizer.encode(text.lower(), "source").ids, *source[len(first) :]]
        return Example(source, target)

    def _single_words(self, rng: random.Random) -> list[Example]:
        pairs = []
        for word, partner in sorted(self._lexicon.items()):
            texts = [self._text(w).lstrip(WORD_START) for w in (word, partner)]
            if all(map(str.isalpha, texts)):
                texts = [text.capitalize() for text in texts] if rng.random() < 0.5 else texts
                sides = ([*self._tokenizer.encode(text, "source").ids, END_ID] for text in texts)
                pairs.append(Example(*sides))
        return [pair for pair in pairs if fits(pair, self._shape)]

    def _is_name_or_noun(self, word: Word) -> bool:
        """Judges by the capital, so in a language such as German every noun counts."""
        return self._text(word).lstrip(WORD_START).istitle()

    def _text(self, word: Word) -> str:
        return "".join(self._symbols[i] for i in word)

    def _inner_words(self, ids: list[int]) -> set[Word]:
        """Returns all words but the first, which is capitalised whatever it is."""
        return set(self._words(ids)[1:])

    def _words(self, ids: list[int]) -> list[Word]:
        starts = [at for at, i in enumerate(ids) if at == 0 or not self._continues_word[i]]
        return [tuple(ids[a:b]) for a, b in zip(starts, [*starts[1:], len(ids)], strict=True)]

    def _replacement(self, text: str, unused: list[int], rng: random.Random) -> Word:
        if unused and rng.random() < _PLACEHOLDER_SHARE:
            return (unused.pop(),)
        if text[-1].isdigit() or not self._syllables:
            made_up = str(rng.randrange(2, 10 ** rng.randint(1, 6)))
        elif _happens(self._data.lookalike_share, rng):
            syllables = rng.choices(self._syllables, k=rng.randint(1, 2))
            made_up = rng.choice(self._openings) + "".join(syllables)
        else:
            syllables = rng.choices(self._syllables, k=rng.randint(1, 3))
            made_up = rng.choice(string.ascii_uppercase) + "".join(syllables)
        return tuple(self._tokenizer.encode(made_up, "target").ids)


def _happens(share: float, rng: random.Random) -> bool:
    """Draws nothing at share 0, so a run saved before the setting existed resumes unchanged."""
    return share > 0 and rng.random() < share
