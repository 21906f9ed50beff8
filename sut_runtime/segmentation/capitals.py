"""Lowers text in capitals or in Title Case, which a model has hardly seen, and restores it."""

import math
from collections.abc import Set

import regex

from sut_runtime.segmentation.coverage import VocabularyCoverage
from sut_runtime.segmentation.english import FUNCTION_WORDS, MINOR_WORDS
from sut_runtime.segmentation.mapped import Mapped
from sut_runtime.segmentation.protect import MARKERS, PLACEHOLDER

# Letters that are joined to a digit, as in 3D and COVID-19, keep their case.
_WORD = regex.compile(r"(?<![\p{L}\d])\p{L}++(?:'\p{L}++)*+(?!\d|(?<=\p{Lu})-\d)")
_CAPITALS = regex.compile(r"\b\p{Lu}{2,}\b(?!-\d)")
_UNIT_AFTER_NUMBER = regex.compile(r"(?<=\d )(?:[KMGT]B|[AP]M)\b")
_NO_WORDS = frozenset[str]()  # It is shared, since each segment keeps its set until the reply.
_LONGEST_ACRONYM = 4
_DOTTED_I = ("tr", "az")  # In these languages the capital of i keeps its dot, and I has none.
_DOTTED_LOWER = str.maketrans("İI", "iı")
_SMALL_WORD = regex.compile(r"(?<![\p{L}\d'])\p{Ll}\p{L}*")


def lower_capitals(
    sentence: Mapped, coverage: VocabularyCoverage, language: str
) -> tuple[Mapped, bool]:
    """Return the sentence in its usual case, and whether all of it was in capitals."""
    if not _CAPITALS.search(sentence.text):
        return sentence, False
    words = _WORD.findall(sentence.text)
    acronym = len(words) == 1 and len(words[0]) <= _LONGEST_ACRONYM
    if not sentence.text.isupper() or (acronym and not _reads_as_word(words[0], coverage)):
        return sentence.sub(_CAPITALS, lambda match: _stressed(match, coverage)), False
    first = next(at for at, c in enumerate(sentence.text) if c.isalnum() or c in MARKERS)

    def usual(match: regex.Match[str]) -> str:
        word = (match[0].translate(_DOTTED_LOWER) if language in _DOTTED_I else match[0]).lower()
        stem = word.partition("'")[0]
        name = coverage.is_common(stem.capitalize()) and not coverage.is_common(stem)
        pronoun = language == "en" and stem == "i"
        return word.capitalize() if name or pronoun or match.start() == first else word

    return sentence.sub(_WORD, usual), True


def lower_title_case(
    sentence: Mapped, coverage: VocabularyCoverage, language: str
) -> tuple[Mapped, frozenset[str]]:
    """Return an English title in sentence case, and the lowered words that may have been names."""
    small = (match[0] for match in _SMALL_WORD.finditer(sentence.text))
    if language != "en" or not all(word in MINOR_WORDS for word in small):
        return sentence, _NO_WORDS
    words = list(_WORD.finditer(sentence.text))
    stems = [match[0].partition("'")[0] for match in words]
    # To a model that knows many names, "Bill Gates" and "Bank of England" must stay as they are.
    telling = (stem.lower() in FUNCTION_WORDS and stem not in ("of", "and") for stem in stems)
    if coverage.is_broad and not any(telling):
        return sentence, _NO_WORDS
    names = [coverage.is_name(stem) for stem in stems] + [False]
    edits, lowered = [], set()
    for index, (match, stem) in enumerate(zip(words[1:], stems[1:], strict=True), start=1):
        in_name = names[index] or (names[index + 1] and coverage.is_common(stem))  # New York
        ordinary = stem.lower() in FUNCTION_WORDS or not in_name
        if ordinary and stem.istitle() and stem != "I" and stem[0].isascii():
            edits.append((match.start(), match.start() + 1, stem[0].lower()))
            lowered.add(stem.lower())
    return sentence.edited(edits), frozenset(lowered - FUNCTION_WORDS) or _NO_WORDS


def with_capitals(output: Mapped, words: Set[str]) -> Mapped:
    """Give their capitals back to the lowered `words` that the model copied: they were names."""
    return output.sub(_WORD, lambda m: m[0].capitalize() if m[0] in words else m[0])


def upper(text: str, language: str) -> str:
    """Change to capitals one character for one, so that offsets stay valid."""
    text = text.replace("i", "İ") if language in _DOTTED_I else text
    return "".join(c.upper() if len(c.upper()) == 1 else "ẞ" if c == "ß" else c for c in text)


def _stressed(match: regex.Match[str], coverage: VocabularyCoverage) -> str:
    """Lower a word in capitals that is only stressed, and protect one that is an acronym."""
    word = match[0]
    is_unit = coverage.is_broad and _UNIT_AFTER_NUMBER.match(match.string, match.start())
    if is_unit or coverage.is_common(word):
        return word
    return word.lower() if len(word) > 2 and _reads_as_word(word, coverage) else PLACEHOLDER


def _reads_as_word(capitals: str, coverage: VocabularyCoverage) -> bool:
    """Whether it is a word and not an acronym, which would take more tokens for its length."""
    letters_per_token = 5 if coverage.is_broad else 3
    return coverage.tokens(capitals.lower()) <= math.ceil(len(capitals) / letters_per_token)
