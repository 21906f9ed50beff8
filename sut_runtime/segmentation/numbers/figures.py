"""Finds the *figures* of a sentence: its numbers, and the codes and versions that hold digits."""

import re
from dataclasses import dataclass
from decimal import Decimal

from sut_runtime.segmentation.coverage import VocabularyCoverage
from sut_runtime.segmentation.english import FUNCTION_WORDS
from sut_runtime.segmentation.numbers.notation import Notation
from sut_runtime.segmentation.placeholders import NUMBERED_MARKERS, RESERVED
from sut_runtime.text.tokenizer import Span

_FIGURE = re.compile(
    rf"""
      (?P<time> (?<![\d.,:])\d\d?(?: (?::\d\d){{1,2}} | h\d\d | \.\d\d(?=\ ?[ap]\.?m\b) )(?!\d) )
    | (?P<code> (?<![A-Za-z\d])
        (?: [A-Z]++-\d | [A-Za-z]++\d | \d++[A-Za-z]++\d | (?<![$£€¥.,])\d++[A-Z](?![A-Za-z]) )
        [A-Za-z\d]*+(?:\.\d++)*+ )
    | (?P<numeral> (?:(?<![^\s(])\.)?\d++(?:[.,’']\d++)*+ )
    | (?P<marker> [{NUMBERED_MARKERS}] )
    """,
    re.VERBOSE,
)
_SIGN_BEFORE = re.compile(r"(?:(?<![A-Za-z])[A-Z]{1,2})?([$£€¥₹]) ?\Z")
_MINUS_BEFORE = re.compile(r"(?<![^\s(])[-−][$£€¥₹]?\Z")
# What may stand between a number and its scale or unit: "5 Mio. Euro", "20 de milioane de dolari".
_GAP = re.compile(r"(?:\.(?= ))?[- \u00a0\u202f]?(?:de |d['’]|di )?")
_CURRENCY_PREFIX = re.compile(r"US[- ]?")
_MERIDIEM = re.compile(r" ?([ap])(?:\.m\.|\.? ?m\b)", re.IGNORECASE)
_ENGLISH_ENDING = re.compile(r"(?:st|nd|rd|th|(?<=0)'?s)\b(?! Street| Avenue)")
_NUMBERED_BY = re.compile(
    r"\b(?:versi|верси|releas|upgrad|downgrad|firmware)\w*"
    r"|\b(?:section|chapter|clause|paragraph|article|figure|fig\.|table|step|rule|item|build|v\.?"
    r"|room|abschnitt|kapitel|§)s? \Z",
    re.IGNORECASE,
)
_WORD_BEFORE = re.compile(r"(\S+)[ -]\Z")
_IN_A_LIST = re.compile(r",? (?:(?:and|or|to) )?|[-–/]")
_PLURAL_NOUN = re.compile(r" [a-z]{3,}s\b")
_DOTTED = re.compile(r"\d+\.\d+")
_MAX_DIGITS = 18
_REACH = 200  # characters before a figure in which its context is looked for


@dataclass(frozen=True)
class Surroundings:
    """What stands around a numeral, and belongs to it: "$", "billion", "km" or "pm"."""

    scale: int | None  # None for a lone letter, which may be a scale or a unit, as in "100m"
    scale_end: int  # the end of the numeral itself, if it has no scale
    sign: str  # the sign of a currency before it, such as "$"
    sign_span: Span  # with a prefix, as in "US$"
    currency: str  # the sign of a currency after it
    currency_span: Span  # from `scale_end` on
    unit: str  # CLDR's name for it
    unit_span: Span
    meridiem: str  # "a" or "p"
    meridiem_end: int
    negative: bool
    english_ending: bool  # as in "100th" and "1990s"

    @classmethod
    def of(cls, text: str, start: int, end: int, notation: Notation) -> "Surroundings":
        before = _SIGN_BEFORE.search(text, max(start - 4, 0), start)
        scale: int | None = 1
        scale_end, word_start = end, _after_gap(text, end)
        if found := notation.scales.at(text, word_start):
            is_letter = found[1] == word_start + 1 and text[word_start].isascii()
            paid = before or notation.currencies.at(text, _after_gap(text, found[1]))
            scale, scale_end = found if paid or not is_letter else (None, end)
        word_start = _after_gap(text, scale_end)
        prefix = _CURRENCY_PREFIX.match(text, word_start)
        currency = notation.currencies.at(text, prefix.end() if prefix else word_start)
        if currency and text[currency[1] : currency[1] + 1].isdigit():  # It is the next number's.
            currency = None
        unit = notation.units.at(text, word_start) if scale else None
        meridiem = _MERIDIEM.match(text, end) if notation.language == "en" else None
        return cls(
            scale=scale,
            scale_end=scale_end,
            sign=before[1] if before else "",
            sign_span=before.span() if before else (start, start),
            currency=currency[0] if currency else "",
            currency_span=(scale_end, currency[1] if currency else scale_end),
            unit=unit[0] if unit else "",
            unit_span=(word_start, unit[1] if unit else word_start),
            meridiem=meridiem[1].lower() if meridiem else "",
            meridiem_end=meridiem.end() if meridiem else end,
            negative=_MINUS_BEFORE.search(text, max(start - 2, 0), start) is not None,
            english_ending=_ENGLISH_ENDING.match(text, end) is not None,
        )

    @property
    def is_quantity(self) -> bool:
        return bool(self.scale != 1 or self.sign or self.currency or self.unit)


@dataclass(frozen=True, eq=False)
class Figure:
    start: int
    end: int
    text: str
    # One of "numeral", "time", "marker", "code" and "dotted". A code must come back unchanged.
    # A dotted figure, such as 3.14 or 10.30, could be an amount, a version or a time.
    kind: str
    value: Decimal | None  # of a numeral
    around: Surroundings

    @property
    def hour(self) -> int:
        """The hour of a time with am or pm, on the 24-hour clock."""
        return int(re.split(r"\D", self.text)[0] or 0) % 12 + 12 * (self.around.meridiem == "p")


def find_figures(text: str, notation: Notation, coverage: VocabularyCoverage) -> list[Figure]:
    """Return the figures in order. Markers count too, since a protected span may be a number."""
    figures: list[Figure] = []
    for match in _FIGURE.finditer(text):
        kind, value = str(match.lastgroup), None
        around = Surroundings.of(text, *match.span(), notation)
        if kind == "numeral":
            value = notation.value(match[0]) if len(match[0]) <= _MAX_DIGITS else None
            is_padded = len(match[0]) > 2 and match[0][0] == "0" and match[0][1].isdigit()
            if value is None or is_padded:
                kind = "code"
            elif _DOTTED.fullmatch(match[0]) and not (around.is_quantity or around.meridiem):
                kind = _kind_of_dotted(match, figures[-1] if figures else None, notation, coverage)
            value = value if kind != "code" else None
        figures.append(Figure(*match.span(), match[0], kind, value, around))
    return figures


def _kind_of_dotted(
    match: re.Match[str], previous: Figure | None, notation: Notation, coverage: VocabularyCoverage
) -> str:
    """Classify a number with one dot and no unit. Without a clue, the model is left to decide."""
    text, (start, end) = match.string, match.span()
    follows_code = previous and previous.kind == "code" and "." in previous.text
    if previous and follows_code and _IN_A_LIST.fullmatch(text, previous.end, start):
        return "code"
    if _is_version(text[max(start - _REACH, 0) : start], notation, coverage):
        return "code"
    # Left as it is, 2.125 would be read as thousands.
    can_mislead = len(match[0].partition(".")[2]) == 3
    is_amount = can_mislead or match[0].startswith("0.") or _PLURAL_NOUN.match(text, end)
    return "numeral" if is_amount else "dotted"


def _is_version(before: str, notation: Notation, coverage: VocabularyCoverage) -> bool:
    """Whether a dotted number after this text names something, as in "Python 3.11"."""
    if _NUMBERED_BY.search(before):
        return True
    if notation.decimal != "." or (match := _WORD_BEFORE.search(before)) is None:
        return False
    word = match[1].lstrip("\"'(")
    if RESERVED.fullmatch(word):
        return True
    if not word.isalpha() or word.islower() or word.lower() in FUNCTION_WORDS:
        return False
    return match.start() > 0 or coverage.is_name(word)  # Any first word has a capital.


def _after_gap(text: str, at: int) -> int:
    gap = _GAP.match(text, at)
    assert gap is not None
    return gap.end()
