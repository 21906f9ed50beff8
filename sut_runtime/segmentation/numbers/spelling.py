"""Finds numbers that are written as words: "two", "fourth", "XIX", or "May" for month 5."""

import contextlib
import functools
import re
import unicodedata
from decimal import Decimal

from babel.dates import get_month_names
from unicode_rbnf import FormatPurpose, RbnfEngine
from unicode_rbnf.engine import RbnfError

from sut_runtime.segmentation.english import NUMBER_WORDS
from sut_runtime.segmentation.numbers.notation import Notation
from sut_runtime.text.tokenizer import Span

_PURPOSES = [FormatPurpose.CARDINAL, FormatPurpose.ORDINAL, FormatPurpose.YEAR]
_ARTICLES = {"ro": ("un", "o")}  # These mean 1 before a noun, and CLDR lacks them.
_LARGEST = 10**12
_ROMAN_UNITS = ("", "I", "II", "III", "IV", "V", "VI", "VII", "VIII", "IX")
_BETWEEN_WORDS = r"[- ]?(?:and )?"
_UNCHECKED_UP_TO = 12  # Numbers this small pass if the language's words for them are unknown.


def is_spelt(value: Decimal, text: str, notation: Notation) -> bool:
    """Whether the text has words that a translator could rightly turn into this number."""
    folded = _folded(text)
    if notation.language == "en" and any(
        value in values and re.search(rf"\b{word}", folded) for word, values in NUMBER_WORDS.items()
    ):
        return True
    if value != (number := int(value)) or not 0 <= number <= _LARGEST:
        return False
    if 1 < number < 40 and re.search(rf"\b{_roman(number)}(?:e|ème)?\b", text):
        return True
    if _engine(notation.language) is None and number <= _UNCHECKED_UP_TO:
        return True
    # Words may have endings, as "zweimal" has. But the "four" in "fourteen" is another number.
    longer = [number + 10, number * 10] if 1 < number < 10 else []
    for other in longer:
        folded = _pattern(other, notation).sub(" ", folded)
    return _pattern(number, notation).search(folded) is not None


def spelt_once(number: int, text: str, notation: Notation) -> Span | None:
    """Return the span of the word for this number, if the text has it exactly once."""
    words = _spellings(number, notation.language, [FormatPurpose.CARDINAL])
    words += _ARTICLES.get(notation.language, ()) if number == 1 else ()
    pattern = rf"(?i)\b(?:{'|'.join(map(re.escape, words)) or '(?!)'})\b"
    found = [match.span() for match in re.finditer(pattern, text)]
    return found[0] if len(found) == 1 else None


@functools.lru_cache(4096)
def _pattern(number: int, notation: Notation) -> re.Pattern[str]:
    words = set(_spellings(number, notation.language, _PURPOSES))
    if number in (100, 1000):  # "a hundred", "hundert"
        words |= {re.sub("^(?:one |ein)", "", word) for word in words}
    if notation.language == "en":  # "the eighties"
        words |= {word[:-1] + "ies" for word in words if word.endswith("ty")}
    if 1 <= number <= 12:
        for width in ("wide", "abbreviated"):
            for context in ("format", "stand-alone"):
                words.add(get_month_names(width, context, notation.locale)[number].rstrip("."))
    choices = (_BETWEEN_WORDS.join(map(re.escape, re.split("[- ]", _folded(w)))) for w in words)
    return re.compile(rf"(?<![a-z\u0370-\u052f])(?:{'|'.join(choices) or '(?!)'})")


def _spellings(number: int, language: str, purposes: list[FormatPurpose]) -> list[str]:
    """Spell a number in every gender and case, by CLDR's rules."""
    found: list[str] = []
    if engine := _engine(language):
        for purpose in purposes:
            with contextlib.suppress(RbnfError, ValueError):  # The language has no such rules.
                found += engine.format_number(number, purpose).text_by_ruleset.values()
    return [word for word in found if word]


@functools.lru_cache(256)
def _engine(language: str) -> RbnfEngine | None:
    language = "no" if language == "nb" else language
    known = language in RbnfEngine.get_supported_languages()
    return RbnfEngine.for_language(language) if known else None


def _roman(number: int) -> str:
    return "X" * (number // 10) + _ROMAN_UNITS[number % 10]


def _folded(text: str) -> str:
    """Lower the text and remove its accents, since Romanian writes some of them in two ways."""
    letters = unicodedata.normalize("NFD", text.casefold())
    return "".join(letter for letter in letters if not unicodedata.combining(letter))
