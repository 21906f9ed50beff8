"""Hides numbers that a model got wrong, and chooses what it reads in their place.

A model takes a placeholder for a name, and may drop the noun after it. So it first reads a
*stand-in*: a number of the same kind that models are known to copy.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple

from sut_runtime.segmentation.numbers.check import NumberCheck
from sut_runtime.segmentation.numbers.figures import Figure

_COUNTS = (27, 28, 29, 26, 37, 38, 39, 36, 17, 18, 19, 16, 23, 24, 33, 34, 41, 31)
_YEARS = (1997, 1998, 1996, 1994)
_DECADES = (1970, 1960, 1950)
_TIMES = ("11:47", "10:48", "11:49")
_ASIDE_START, _ASIDE_END = re.compile(r"\([A-Z]{0,2}[$£€]?\Z"), re.compile(r" ?[A-Za-z%]{0,12}\)")
_BARE_NUMBER = re.compile(r"([-+−]?[^\w\s]?)(\d+(?:[.,\s]\d+)+)(\s?(?:%|°[CF]))?")


class Hidden(NamedTuple):
    figure: Figure
    start: int  # The span includes a minus sign, a word such as "million", "%" and "pm".
    end: int
    written: str  # in the target's notation
    is_bare: bool = True  # It is false for a whole aside in brackets, which gets no stand-in.


def hide(figure: Figure, text: str, check: NumberCheck) -> Hidden:
    """Choose the stretch of the text to hide for a figure, and what to put back for it."""
    around, start, end, written = figure.around, figure.start, figure.end, check.written(figure)
    if figure.value is not None and around.scale not in (None, 1):
        end, written = around.scale_end, check.target.write_scaled(figure.value * around.scale)
    elif around.meridiem and figure.kind != "code":
        rest = re.findall(r"\d+", figure.text)[1:]
        end, written = around.meridiem_end, ":".join([str(figure.hour), *(rest or ["00"])])
        end -= end == len(text) and text.endswith(".")  # That dot also ends the sentence.
    elif around.unit == "percent":
        end, written = around.unit_span[1], f"{written}%"
    if around.negative and not around.sign:
        start, written = start - 1, text[start - 1] + written
    # Models drop the aside in "300 km (190 miles)". Hide all of it, since 190 alone would mislead.
    before, after = _ASIDE_START.search(text, max(start - 5, 0), start), _ASIDE_END.match(text, end)
    if before and after:
        return Hidden(figure, before.start(), after.end(), before[0] + written + after[0], False)
    return Hidden(figure, start, end, written)


def localised(before: str, span: str, after: str, check: NumberCheck) -> str:
    """Rewrite a protected number in the target's notation. Versions and codes stay as they are."""
    if (match := _BARE_NUMBER.fullmatch(span)) is None:
        return span
    numeral = re.sub(r"\s", "", match[2])
    text = before + match[1] + numeral + (match[3] or "") + after
    start = len(before) + len(match[1])
    figure = next((found for found in check.figures(text) if found.start == start), None)
    if figure is None or figure.text != numeral or figure.value is None:
        return span
    if numeral != match[2]:  # Spaces between groups of digits are right in any language.
        return span.replace(check.source.decimal, check.target.decimal)
    return match[1] + check.written(figure) + (match[3] or "")


class StandIns:
    """Hands out numbers that a segment does not already have, or "" when none is left."""

    def __init__(self, text: str, check: NumberCheck) -> None:
        self._text, self._check = text, check
        self._given: set[str] = set()

    def for_count(self, sample: float | None) -> str:
        """Choose a number for a placeholder such as %d, with the plural form of `sample`."""
        if sample is None:
            return self._free(_COUNTS)
        return self._like(sample, first=[str(sample).replace(".", self._check.source.decimal)])

    def for_figure(self, figure: Figure) -> str:
        if figure.kind == "time" or figure.around.meridiem:
            return self._free(_TIMES)
        if figure.value is None:
            return ""
        if len(figure.text) == 4 and figure.text.isdecimal() and not figure.around.is_quantity:
            return self._free(_DECADES if figure.around.english_ending else _YEARS)
        whole = figure.value == int(figure.value) and figure.around.scale == 1
        return self._like(int(figure.value) if whole else _COUNTS[0], first=[])

    def _like(self, number: float, first: list[str]) -> str:
        """Choose a number that takes the same plural form in the target, if one is free."""
        form = self._check.target.locale.plural_form
        alike = (count for count in (*_COUNTS, 1) if form(count) == form(number))
        return self._free([*first, *alike, *_COUNTS])

    def _free(self, choices: Iterable[object]) -> str:
        used = {*re.findall(r"\d+", self._text), *self._given}
        found = next((c for c in map(str, choices) if used.isdisjoint(re.findall(r"\d+", c))), "")
        self._given.update(re.findall(r"\d+", found))
        return found
