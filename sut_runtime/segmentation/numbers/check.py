"""Compares a translation's numbers with its source's.

Each figure of the source must be in the translation once, in digits or in words, and the
translation may have no other number. Separators, currencies and units that are wrong are rewritten.
"""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from decimal import Decimal

from sut_runtime.segmentation.coverage import VocabularyCoverage
from sut_runtime.segmentation.mapped import Edit
from sut_runtime.segmentation.numbers.figures import Figure, Surroundings, find_figures
from sut_runtime.segmentation.numbers.notation import GROUP_SPACES, MEASURES, digits, notation
from sut_runtime.segmentation.numbers.spelling import is_spelt
from sut_runtime.text.tokenizer import Span

# A run of digits with any separators in it. "17.30" may yet turn out to be two numbers.
_RUN = re.compile(rf"\d++(?:(?:[.,’'\u066b\u066c]|[{GROUP_SPACES}](?=\d{{3}}(?!\d)))\d++)*+")
_GROUP = re.compile(r"\d+")
_CLOCK = re.compile(
    r"\d(?::\d\d| ?(?:[ap]\.?m|o'clock|h|Uhr|heures?)\b|h\d)|\bor(?:a|ele) \d", re.I
)
_MAX_GROUPS = 7  # in one numeral
_MAX_IN_WORDS = 10  # Looking for a number in words is slow, so only this many are sought.
_MASK = "\0"


@dataclass
class Findings:
    edits: list[Edit] = field(default_factory=list)  # These put the notation right.
    missing: list[Figure] = field(default_factory=list)  # These were dropped or changed.
    invented: bool = False
    copied_ending: bool = False  # "100th" or "1990s" is still in English


@dataclass(eq=False)
class _Wanted:
    """A number to look for. A time is two of them, its hour and its minutes."""

    figure: Figure
    value: Decimal
    is_optional: bool = False  # "9:00" may become "9 Uhr", and "1 cat" may become "eine Katze"
    is_found: bool = False


class NumberCheck:
    """Finds and compares numbers for one model and one pair of languages."""

    def __init__(self, source: str, target: str, coverage: VocabularyCoverage) -> None:
        self.source, self.target, self._coverage = notation(source), notation(target), coverage

    def figures(self, text: str) -> list[Figure]:
        return find_figures(text, self.source, self._coverage)

    def written(self, figure: Figure) -> str:
        """Write a figure of the source in the target's notation, without its sign or unit."""
        if figure.value is None or figure.kind == "dotted" or figure.text.isdecimal():
            return figure.text
        grouped = not figure.text.replace(self.source.decimal, "").isdecimal()
        return self.target.write(figure.value, grouped=grouped)

    def compare(self, source: str, output: str) -> Findings:
        """Compare two texts that have numbered markers in place of their protected spans."""
        return _Comparison(self, source, output).findings


class _Comparison:
    """Compares one output with its source when it is made, and keeps the `findings`."""

    def __init__(self, check: NumberCheck, source: str, output: str) -> None:
        self._check, self._source, self._output = check, source, output
        # Digits are masked once they match a figure. So is the French "p. 100", which means %.
        self._unclaimed = output.replace(" p. 100", " p. " + _MASK * 3)
        self._has_clock = bool(_CLOCK.search(source) or _CLOCK.search(output))
        self.findings = Findings()
        wanted: list[_Wanted] = []
        for figure in sorted(check.figures(source), key=lambda figure: -len(figure.text)):
            if figure.kind == "code":
                self._find_code(figure)
            elif figure.kind == "marker":
                if (at := output.find(figure.text)) >= 0:
                    self._check_surroundings(figure, self._around((at, at + 1)), same_total=False)
            elif not (figure.kind == "dotted" and self._find_dotted(figure)):
                wanted += _wanted(figure)
        self._find_numbers(sorted(wanted, key=lambda number: number.figure.start))
        self.findings.invented = not all(map(self._is_explained, _RUN.finditer(self._unclaimed)))
        absent = [number for number in wanted if not (number.is_found or number.is_optional)]
        for number in absent:
            if len(absent) > _MAX_IN_WORDS or not self._is_in_words(number):
                self._miss(number.figure)
        self.findings.edits = list(_without_overlaps(self.findings.edits))

    def _find_code(self, figure: Figure) -> None:
        """Find a code such as B12. If the model changed its case or separators, put them back."""
        code = re.sub(r"(?<=\d)s$", "", figure.text)  # an English plural
        loose = "[-., ]?".join(re.findall(r"\d+|[^\W\d]+", code))
        for pattern in (re.escape(code), f"(?i:{loose})"):
            whole = rf"(?<![A-Za-z\d])(?<!\d[.,]){pattern}(?![.,]?\d)"
            if match := re.search(whole, self._unclaimed):
                self._claim(match.span(), code)
                return
        self._miss(figure)

    def _find_dotted(self, figure: Figure) -> bool:
        """Find a figure such as 10.30, which may come back as a version, a decimal or a time."""
        digits = figure.text.replace(".", "(?:[.,:]| ?h ?)")
        if match := re.search(rf"(?<!\d)(?<!\d[.,]){digits}(?![.,]?\d)", self._unclaimed):
            self._claim(match.span(), match[0])
            self._mend_currency(figure, self._around(match.span()))
        return match is not None

    def _find_numbers(self, wanted: list[_Wanted]) -> None:
        """Match the output's numerals to the wanted numbers: the longest first, by closest key."""
        by_key: dict[Hashable, list[_Wanted]] = defaultdict(list)
        for number in wanted:
            for key in self._source_keys(number):
                by_key[key].append(number)
        runs = [
            [group.span() for group in _GROUP.finditer(self._output, *run.span())]
            for run in _RUN.finditer(self._unclaimed)
        ]
        for length in range(min(max(map(len, runs), default=0), _MAX_GROUPS), 0, -1):
            spans = [
                (a[0], b[1]) for run in runs for a, b in zip(run, run[length - 1 :], strict=False)
            ]
            keys = {span: self._output_keys(span) for span in spans if self._is_free(span)}
            for likeness in range(4):
                for span, span_keys in keys.items():
                    fitting = (n for n in by_key.get(span_keys[likeness], ()) if not n.is_found)
                    if self._is_free(span) and (found := next(fitting, None)):
                        self._match(found, span, is_exact=likeness != 2)

    def _source_keys(self, number: _Wanted) -> Iterator[Hashable]:
        """Yield the forms in which the number may appear. `_output_keys` explains the kinds."""
        figure, value = number.figure, number.value
        yield "total", value * (figure.around.scale or 1)
        yield "value", value
        if figure.value is not None and not figure.around.meridiem:
            yield "digits", digits(figure.text)
        if figure.around.meridiem:  # "9 pm" may become "9 Uhr" only beside a word such as "abends"
            if self._check.target.times_of_day.within(self._output):
                yield "short", value % 12 or 12
            yield "short", value or 24
        elif self._has_clock and value <= 24:
            yield from (("value", value + 12), ("value", value - 12))
        if figure.text.isdecimal() and 1900 <= value < 2100 and figure.around.english_ending:
            yield "short", value % 100  # "the 1990s" may become "les années 90"
        if len(figure.text) == 2:  # "the 90s", or the end of "2017-18", may gain its century
            before = self._source[figure.start - 1 : figure.start]
            if figure.around.english_ending or before in tuple("-–/'"):
                yield from (("short", value + 1900), ("short", value + 2000))

    def _output_keys(self, span: Span) -> list[Hashable]:
        """List what a numeral may match, closest first: its value times its scale, its value, its
        digits with wrong separators, and a short or long form of an hour or a year."""
        numeral = self._output[slice(*span)]
        value = self._check.target.value(numeral)
        total = value and value * (self._around(span).scale or 1)
        return [("total", total), ("value", value), ("digits", digits(numeral)), ("short", value)]

    def _match(self, number: _Wanted, span: Span, *, is_exact: bool) -> None:
        figure, around, numeral = number.figure, self._around(span), self._output[slice(*span)]
        value, number.is_found = self._check.target.value(numeral), True
        # A year or a postcode has the right value with a separator in it, but looks wrong.
        regrouped = figure.text.isdecimal() and not numeral.isdecimal() and value == number.value
        self._claim(span, numeral if is_exact and not regrouped else self._check.written(figure))
        total = number.value * (figure.around.scale or 1)
        same_total = is_exact and value is not None and value * (around.scale or 1) == total
        self._check_surroundings(figure, around, same_total=same_total)

    def _check_surroundings(
        self, figure: Figure, around: Surroundings, *, same_total: bool
    ) -> None:
        self._mend_currency(figure, around)
        # "mph" may rightly become the word for miles, with the hour further on.
        units = {unit.removesuffix("-per-hour") for unit in (figure.around.unit, around.unit)}
        if len(units) == 2 and units.issubset(MEASURES):
            name = self._check.target.unit_name(figure.around.unit, figure.value or 2)
            self.findings.edits.append((*around.unit_span, name))
        if figure.around.english_ending and around.english_ending:
            self.findings.copied_ending = self._check.target.language != "en"
        if self._has_changed(figure.around, around, same_total=same_total):
            self._miss(figure)

    def _has_changed(self, source: Surroundings, around: Surroundings, *, same_total: bool) -> bool:
        """Whether the sign, scale or unit around the right digits gives them another meaning."""
        check = self._check
        if (
            source.negative
            and not around.negative
            and not re.search("(?i)minus|moins", self._output)
        ):
            return True
        if "£" in (source.sign, source.currency) and around.unit in MEASURES:  # It became a weight.
            return True
        if source.unit == "percent":  # in "5 to 10%", the sign may stand beside either number
            return "percent" not in check.target.units.within(self._output)
        if source.unit and source.scale == 1:  # The French for a mile also means a thousand.
            return False
        if (
            source.scale is None
            or around.scale is None
            or source.scale == around.scale
            or same_total
        ):
            return False
        # In "2 to 3 million", the scale may stand beside one number or both.
        if source.scale == 1:
            return around.scale not in check.source.scales.within(self._source)
        return around.scale > 1 or source.scale not in check.target.scales.within(self._output)

    def _mend_currency(self, figure: Figure, around: Surroundings) -> None:
        """Give an amount the source's currency, once, on the side that the target puts it."""
        source, edits = figure.around, self.findings.edits
        sign = source.sign or source.currency
        shown = self._source[slice(*source.sign_span)].strip() or sign
        if not sign:
            # Remove a currency that the model added, unless the next word may be slang for money.
            named = self._check.source.currencies.within(self._source)
            rest = self._source[source.scale_end :].lstrip()
            is_english = self._check.source.language == "en"
            is_bare = not rest.startswith("buck") if is_english else not rest[:1].isalpha()
            if is_bare and around.currency in ("$", "€") and around.currency not in named:
                edits.append((*around.currency_span, ""))
        elif around.currency:
            if around.sign:
                edits.append((*around.sign_span, ""))
            if around.currency != sign or shown not in (sign, f"US{sign}"):
                edits.append((*around.currency_span, f" {shown}"))
        elif around.sign:
            is_in_compound = self._output.startswith("-", around.scale_end)
            if self._check.target.sign_follows and not is_in_compound:
                edits += [(*around.sign_span, ""), (*around.currency_span, f" {shown}")]
            elif around.sign != sign:
                edits.append((*around.sign_span, shown))
        elif source.sign and sign not in self._check.target.currencies.within(self._output):
            edits.append((*around.currency_span, f" {shown}"))

    def _is_explained(self, run: re.Match[str]) -> bool:
        """Whether a numeral that matches no figure is one that the source has in words."""
        value, source = self._check.target.value(run[0]), self._check.source
        if value is None:  # a time, such as 17.30
            groups = list(_GROUP.finditer(self._unclaimed, *run.span()))
            return self._has_clock and len(groups) == 2 and all(map(self._is_explained, groups))
        if self._has_clock and run[0] == "00":
            return True
        scale = self._around(run.span()).scale or 1
        values = {value, value * scale, *([value - 12] if self._has_clock and value > 12 else [])}
        return any(is_spelt(each, self._source, source) for each in values)

    def _is_in_words(self, number: _Wanted) -> bool:
        total = number.value * (number.figure.around.scale or 1)
        return any(is_spelt(n, self._output, self._check.target) for n in {number.value, total})

    def _around(self, span: Span) -> Surroundings:
        return Surroundings.of(self._output, *span, self._check.target)

    def _is_free(self, span: Span) -> bool:
        return _MASK not in self._unclaimed[slice(*span)]

    def _claim(self, span: Span, right: str) -> None:
        """Mark a span of the output as matched, and correct it if it does not read `right`."""
        start, end = span
        self._unclaimed = self._unclaimed[:start] + _MASK * (end - start) + self._unclaimed[end:]
        if self._output[start:end] != right:
            self.findings.edits.append((start, end, right))

    def _miss(self, figure: Figure) -> None:
        if figure not in self.findings.missing:
            self.findings.missing.append(figure)


def _wanted(figure: Figure) -> list[_Wanted]:
    if figure.value is not None and not figure.around.meridiem:
        is_optional = figure.value == 1 and not figure.around.sign
        return [_Wanted(figure, figure.value, is_optional)]
    hour, *rest = map(Decimal, _GROUP.findall(figure.text))
    hour = Decimal(figure.hour) if figure.around.meridiem else hour
    return [_Wanted(figure, hour), *(_Wanted(figure, part, is_optional=not part) for part in rest)]


def _without_overlaps(edits: list[Edit]) -> Iterator[Edit]:
    """Drop edits that overlap, as when both numbers in "5 $ 6" claim the one sign."""
    reached = 0
    for edit in sorted(edits):
        if edit[0] >= reached:
            yield edit
            reached = edit[1]
