"""Text in capitals, which a model has hardly seen."""

import math

import regex

from sut_runtime.documents.coverage import VocabularyCoverage
from sut_runtime.documents.mapped import Mapped
from sut_runtime.documents.protect import MARKERS, PLACEHOLDER

_WORD = regex.compile(r"\p{L}+(?:'\p{L}+)*")
_CAPITALS = regex.compile(r"\b\p{Lu}{2,}\b")
_LONGEST_ACRONYM = 4


def lower_capitals(
    sentence: Mapped, coverage: VocabularyCoverage, language: str
) -> tuple[Mapped, bool]:
    """The sentence in its usual case, and whether all of it was in capitals."""
    if not _CAPITALS.search(sentence.text):
        return sentence, False
    words = _WORD.findall(sentence.text)
    acronym = len(words) == 1 and len(words[0]) <= _LONGEST_ACRONYM
    if not sentence.text.isupper() or (acronym and not _reads_as_word(words[0], coverage)):
        return sentence.sub(_CAPITALS, lambda match: _stressed(match[0], coverage)), False
    first = next(at for at, c in enumerate(sentence.text) if c.isalnum() or c in MARKERS)

    def usual(match: regex.Match[str]) -> str:
        word = match[0].lower()
        stem = word.partition("'")[0]
        name = coverage.is_common(stem.capitalize()) and not coverage.is_common(stem)
        pronoun = language == "en" and stem == "i"
        return word.capitalize() if name or pronoun or match.start() == first else word

    return sentence.sub(_WORD, usual), True


def upper(text: str) -> str:
    """Character for character, so that offsets hold."""
    return "".join(c.upper() if len(c.upper()) == 1 else "ẞ" if c == "ß" else c for c in text)


def _stressed(word: str, coverage: VocabularyCoverage) -> str:
    """Among small letters, a word in capitals is a common word with stress on it, or a name."""
    if coverage.is_common(word):
        return word
    return word.lower() if len(word) > 2 and _reads_as_word(word, coverage) else PLACEHOLDER


def _reads_as_word(capitals: str, coverage: VocabularyCoverage) -> bool:
    """A word takes fewer tokens than an acronym of its length."""
    letters_per_token = 5 if coverage.is_broad else 3
    return coverage.tokens(capitals.lower()) <= math.ceil(len(capitals) / letters_per_token)
