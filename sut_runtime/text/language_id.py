"""Tells which language some words are in.

The identifier is py3langid's. Its tables take about 0.6 s to load and 80 MB to hold, so they are
loaded only when the quick tests here cannot settle a question. Every function takes words for
people to read. Taking markup, addresses and code out of a text is the caller's job.
"""

import contextlib
import functools
import threading
from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any, NamedTuple

import regex

from sut_runtime.budget import setting
from sut_runtime.text.language_tags import parse_tag

SAMPLE_CHARACTERS = 2000  # the most of a text that is read
_PIECES = 8  # A longer text's sample is made of this many pieces.

# Common English words that are rare in other languages. So "in", "was" and "is" are not here.
_ENGLISH = frozenset({
    "about", "and", "any", "been", "but", "can't", "could", "did", "didn't", "does", "doesn't",
    "don't", "from", "have", "here", "him", "his", "how", "i'll", "i'm", "i've", "if", "into", "it",
    "it's", "must", "not", "of", "our", "please", "said", "she", "should", "that", "the", "their",
    "them", "there", "these", "they", "this", "very", "were", "what", "when", "where", "which",
    "who", "why", "with", "would", "you", "your",
})  # fmt: skip
_WORDS_PER_ENGLISH_WORD = 12  # In English, about one word in five is among them.
_PUNCTUATION = ".,;:!?\"'()“”‘’"

# A few words fit many languages, and are most likely in one that is widely written.
_WIDELY_WRITTEN = ("ar", "de", "en", "es", "fr", "hi", "it", "ja", "pt", "ru", "zh")
_WIDELY_WRITTEN_ODDS = 5
# The identifier's codes that models spell otherwise. It often takes English for Nigerian Pidgin.
_CODES = {"pcm": "en", "gug": "gn", "kik": "ki", "nb": "no", "fil": "tl"}
_NO_LANGUAGE = "zxx"

# These decide when a text is plainly in another language. They were tuned on NTREX, Tatoeba's
# training and development sets, and an application's strings.
_MIN_WORDS = 4
_MIN_LOWER_CASE_WORDS = 2  # A list of names has none, and is in no language.
_MAX_EXPECTED_PROBABILITY = 0.0002
_MIN_PROBABILITY = 0.8
# In a long text, the likeliest language is believed even if its close relatives are likely too.
_LONG_CHARACTERS, _MIN_PROBABILITY_IF_LONG = 100, 0.4
_MIN_OTHER_SCRIPT = 0.8  # as a share of the letters
_MIN_FOREIGN_PIECES = 0.75  # of a long text, as a share

_FIGURE = regex.compile(r"(?<![!-~])(?=[!-~]*?\d)[!-~]++")
_LETTER = regex.compile(r"\p{L}")
_NOT_LATIN = regex.compile(r"[\p{L}--\p{Latin}--\p{Common}]", regex.VERSION1)
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
_WORD = regex.compile(rf"[{_UNSPACED}]{{1,2}}|\p{{L}}[\p{{L}}\p{{M}}'’-]*")


class Guess(NamedTuple):
    language: str
    probability: float


class NotLoadedError(Exception):
    """The identifier is needed inside `without_loading`, and has not been loaded yet."""


def foreign_language(words: str, expected: str) -> str | None:
    """Name the language of the words, but only if they are plainly not in the `expected` one.

    Short or doubtful text gives None, as does an `expected` language that the identifier does not
    know. One word is enough only if it is in another script than a Latin-script language's, and
    then the name is a guess. Most English is recognised in a few microseconds.
    """
    language, words = identifier_code(expected), _without_figures(sample(words))
    if language == "en" and _has_english_words(words):
        return None
    if is_in_another_script(words) and parse_tag(expected).written_in == "Latn":
        return rank_languages(words)[0].language
    if not is_long_enough(words):
        return None
    ranked = rank_languages(words)
    if dict(ranked).get(language, 1) > _MAX_EXPECTED_PROBABILITY or not is_sure(words, ranked[0]):
        return None
    # The identifier gives a text in two languages wholly to one of them, so look at its pieces too.
    if len(pieces := _pieces(words)) > 1:
        foreign = sum(rank_languages(piece)[0].language != language for piece in pieces)
        if foreign < _MIN_FOREIGN_PIECES * len(pieces):
            return None
    return ranked[0].language


def detect_language(words: str) -> str | None:
    """Name the language of the words, or give None if they are too few or too doubtful to tell."""
    words = sample(words)
    if not is_long_enough(words):
        return None
    best = rank_languages(words)[0]
    return best.language if is_sure(words, best) else None


def rank_languages(words: str, odds: Mapping[str, float] | None = None) -> list[Guess]:
    """Return every language with its probability, the likeliest first.

    `odds` say, by BCP 47 tag, how many times likelier than others some languages are beforehand.
    """
    prior = {identifier_code(tag): times for tag, times in (odds or {}).items()}
    for language in _WIDELY_WRITTEN:
        prior[language] = prior.get(language, 1) * _WIDELY_WRITTEN_ODDS
    weights: dict[str, float] = {}
    for code, probability in _identifier().rank(_without_figures(sample(words))):
        language = _CODES.get(code, code)
        weights[language] = weights.get(language, 0) + probability * prior.get(code, 1)
    total = sum(weights.values())
    del weights[_NO_LANGUAGE]
    ranked = sorted(weights, key=weights.__getitem__, reverse=True)
    return [Guess(language, weights[language] / total) for language in ranked]


def identifier_code(tag: str) -> str:
    """Return this module's code for the language of a BCP 47 tag, such as `pt` for `pt-BR`."""
    language = parse_tag(tag).language
    return _CODES.get(language, language)


def is_sure(words: str, best: Guess) -> bool:
    """Whether the best guess can be believed. The words must already be long enough."""
    is_long = len(words) >= _LONG_CHARACTERS
    return best.probability >= (_MIN_PROBABILITY_IF_LONG if is_long else _MIN_PROBABILITY)


def is_long_enough(words: str) -> bool:
    """Whether there are enough words, other than names, for their language to show."""
    found = _WORD.findall(words)
    ordinary = sum(not word[0].isupper() for word in found)
    if words.isupper():  # Names look like any other word in capitals, so more words are needed.
        ordinary = len(found) // _MIN_WORDS
    return len(found) >= _MIN_WORDS and ordinary >= max(_MIN_LOWER_CASE_WORDS, len(found) / 4)


def count_words(words: str) -> int:
    """Count the words. In a script with no spaces, two characters count as one word."""
    return len(_WORD.findall(words))


def is_in_another_script(words: str) -> bool:
    """Whether nearly all the letters are not Latin. A lone letter, such as π, is only a symbol."""
    if words.isascii():
        return False
    others = len(_NOT_LATIN.findall(words))
    return others > 1 and others >= _MIN_OTHER_SCRIPT * len(_LETTER.findall(words))


def sample(words: str, characters: int = SAMPLE_CHARACTERS) -> str:
    """Return a short text whole, or else pieces from all over it, within `characters`."""
    if len(words) <= characters:
        return words
    starts = (index * len(words) // _PIECES for index in range(_PIECES))
    return " ".join(words[start : start + characters // _PIECES - 1] for start in starts)


def _without_figures(words: str) -> str:
    """Remove numbers and codes, which the identifier would take as signs of some language."""
    return " ".join(_FIGURE.sub(" ", words).split())


def _pieces(words: str) -> list[str]:
    count = max(1, min(len(words) // _LONG_CHARACTERS, _PIECES))
    return [words[i * len(words) // count : (i + 1) * len(words) // count] for i in range(count)]


def _has_english_words(words: str) -> bool:
    """Whether common English words are frequent. A capital past the first word suggests a title, so
    such a word does not count."""
    found = (words[:1].lower() + words[1:]).split()
    english = sum(word.strip(_PUNCTUATION) in _ENGLISH for word in found)
    return english * _WORDS_PER_ENGLISH_WORD >= len(found)


_may_load: ContextVar[bool] = ContextVar("may_load", default=True)
_one_load = threading.Lock()


def without_loading() -> contextlib.AbstractContextManager[None]:
    """Raise NotLoadedError in the block instead of loading, which an event loop cannot wait for."""
    return setting(_may_load, False)


def _identifier() -> Any:
    if _load.cache_info().currsize:
        return _load()
    if not _may_load.get():
        raise NotLoadedError
    with _one_load:
        return _load()


@functools.cache
def _load() -> Any:
    from py3langid import langid  # It is imported late, because it imports numpy.

    return langid.LanguageIdentifier.from_model_file(langid.MODEL_FILE, norm_probs=True)
