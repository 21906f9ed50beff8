"""Knows how a language writes numbers in digits, and the words that go with them, from CLDR."""

import functools
import re
from collections import Counter
from collections.abc import Mapping
from decimal import Decimal
from typing import Generic, Literal, TypeVar

import regex
from babel import Locale, UnknownLocaleError, dates, numbers, units

from sut_runtime.text.language_tags import parse_tag

Meaning = TypeVar("Meaning")

GROUP_SPACES = " \u00a0\u202f"  # Any language may put these between groups of three digits.
# The word that a sign's currencies share, such as "dollar" or "livre", is the name of that sign.
_CURRENCIES = {
    "$": "USD CAD AUD NZD",
    "£": "GBP EGP GIP FKP",
    "€": "EUR",
    "¥": "JPY",
    "₹": "INR PKR NPR",
    "CHF": "CHF FRF BEF",
    "RON": "RON MDL",
}
# Units, by CLDR's names. A model may write one of the measures in place of another.
MEASURES = (
    "mile", "yard", "foot", "inch", "mile-per-hour", "acre", "stone", "ounce", "gallon", "pint",
    "cup", "tablespoon", "teaspoon", "fahrenheit", "kilometer", "meter", "centimeter",
    "millimeter", "kilometer-per-hour", "hectare", "kilogram", "gram", "milligram", "microgram",
    "liter", "milliliter", "celsius", "kilobyte", "megabyte", "gigabyte", "terabyte",
)  # fmt: skip
_OTHER_UNITS = (
    "percent", "second", "minute", "hour", "day", "week", "month", "year", "tonne", "ton", "degree",
    "gigahertz", "volt", "watt", "point",
)  # fmt: skip
# Common names that CLDR lacks.
_UNIT_NAMES = {
    **dict.fromkeys(("%", "per cent", "p. 100", "p. cent", "la sută"), "percent"),
    **dict.fromkeys(("mcg", "µg"), "microgram"),
    **dict.fromkeys(("c. à thé", "cuillère à thé", "cuillères à thé"), "teaspoon"),
    **{name.replace("ter", "tre"): name for name in MEASURES if name.endswith("ter")},
}
_NOT_UNITS = ("in", "st", "pt")  # These are far more often a preposition, an ending or points.
# English abbreviations that CLDR lacks. Models copy them into other languages too.
_SCALES = {"mn": 10**6, "bn": 10**9, "tn": 10**12}
_LETTER = r"[\p{Latin}\p{Cyrillic}\p{Greek}]"
_COUNTS = (1, 2, 5, 20)  # Between them, these take the plural forms of most languages
_INFLECTED_FROM = 5  # A word with this many letters is also found with an ending.


class Words(Generic[Meaning]):
    """Words to look for in any letter case, each with what it means."""

    def __init__(self, meanings: Mapping[str, Meaning]) -> None:
        ordered = sorted(filter(None, meanings), key=len, reverse=True)
        self._meanings = [meanings[word] for word in ordered]
        choices = "|".join(f"({_word_pattern(word)})" for word in ordered)
        self._pattern = regex.compile(
            rf"(?:(?<!{_LETTER})|(?!{_LETTER}))(?:{choices})", regex.IGNORECASE
        )

    def at(self, text: str, start: int) -> tuple[Meaning, int] | None:
        """Return the meaning and the end of the word that starts exactly at `start`."""
        match = self._pattern.match(text, start)
        return (self._meanings[(match.lastindex or 1) - 1], match.end()) if match else None

    def within(self, text: str) -> set[Meaning]:
        return {self._meanings[(m.lastindex or 1) - 1] for m in self._pattern.finditer(text)}


class Notation:
    def __init__(self, language: str) -> None:
        self.language, self.locale = parse_tag(language).language, _locale(language)
        self.decimal = numbers.get_decimal_symbol(self.locale)
        group = re.escape(numbers.get_group_symbol(self.locale) + GROUP_SPACES)
        self._numeral = re.compile(
            rf"(?P<whole>\d*|(?!0)\d{{1,3}}(?P<gap>[{group}])(?:\d{{2,3}}(?P=gap))*\d{{3}})"
            rf"(?:[{re.escape(self.decimal)}\u066b](?P<fraction>\d+))?"
        )
        self.sign_follows = numbers.format_currency(1, "USD", locale=self.locale)[0].isdigit()

    def value(self, numeral: str) -> Decimal | None:
        """Read a numeral, keeping its decimal places. Return None if it is not valid here."""
        if (match := self._numeral.fullmatch(numeral)) is None:
            return None
        return Decimal(f"{digits(match['whole']) or 0}.{digits(match['fraction'] or '')}")

    def write(self, value: Decimal, *, grouped: bool) -> str:
        places = -int(value.as_tuple().exponent)
        pattern = "#,##0" + ("." + "0" * places if places else "")
        return numbers.format_decimal(value, pattern, self.locale, group_separator=grouped)

    def write_scaled(self, value: Decimal) -> str:
        """Write a number with a word for its size, as in "1,5 Milliarden"."""
        return numbers.format_compact_decimal(
            value, format_type="long", locale=self.locale, fraction_digits=6
        )

    def unit_name(
        self, unit: str, count: Decimal | int, length: Literal["long", "short"] = "long"
    ) -> str:
        """Return the name of a unit in the form that it takes after `count`."""
        text = units.format_unit(count, unit, length, format="0.#", locale=self.locale)
        return re.sub(r"\d[\d.,]*\s*(?:de )?", "", text).strip()

    @functools.cached_property
    def scales(self) -> Words[int]:
        """Words such as "million", and their abbreviations, each with the factor it stands for."""
        found = dict(_SCALES)
        for value in (count * 10**power for power in range(3, 13) for count in _COUNTS):
            for length in ("long", "short"):
                text = numbers.format_compact_decimal(value, format_type=length, locale=self.locale)
                if match := re.fullmatch(r"(\d+)\s*(?:de )?(\D+)", text):
                    found.setdefault(match[2].rstrip("."), value // int(match[1]))
        return Words(found)

    @functools.cached_property
    def currencies(self) -> Words[str]:
        """The signs, codes and names of common currencies, each with its sign."""
        found = {}
        for sign, listed in _CURRENCIES.items():
            codes = listed.split()
            for count in _COUNTS:
                names = (numbers.get_currency_name(code, count, self.locale) for code in codes)
                words = Counter(word for name in names for word in re.findall(r"\w+", name))
                # Of equally common words the last is taken, as in "Japanese yen".
                found[max(reversed(words), key=words.__getitem__)] = sign
            found |= {sign: sign, codes[0]: sign}
        return Words(found)

    @functools.cached_property
    def units(self) -> Words[str]:
        """The names and abbreviations of common units, each with CLDR's name for it."""
        found = dict(_UNIT_NAMES)
        for unit in (*_OTHER_UNITS, *MEASURES):
            for count in _COUNTS:
                for length in ("long", "short"):
                    found[self.unit_name(unit, count, length).rstrip(".")] = unit
        return Words({name: unit for name, unit in found.items() if name not in _NOT_UNITS})

    @functools.cached_property
    def times_of_day(self) -> Words[bool]:
        """Words such as "evening", which make an hour on the twelve-hour clock clear."""
        names = dates.get_period_names("wide", "stand-alone", self.locale)
        found = [name for period, name in names.items() if period not in ("am", "pm")]
        return Words(dict.fromkeys([*found, "pm", "p.m.", "a.m."], True))


@functools.lru_cache(256)
def notation(language: str) -> Notation:
    return Notation(language)


def digits(numeral: str) -> str:
    """Return only the digits of a numeral, in ASCII."""
    return "".join(str(int(character)) for character in numeral if character.isdecimal())


def _word_pattern(word: str) -> str:
    ending = rf"{_LETTER}{{0,3}}" if len(word) >= _INFLECTED_FROM else ""
    return regex.escape(word) + (rf"{ending}(?!{_LETTER})" if word[-1].isalpha() else "")


def _locale(language: str) -> Locale:
    """A language that CLDR does not know is taken to write numbers as English does."""
    tag = parse_tag(language)
    for name in ("_".join(filter(None, tag)), tag.language):
        try:
            return Locale.parse(name)
        except (UnknownLocaleError, ValueError):
            continue
    return Locale("en")
