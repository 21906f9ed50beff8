"""Takes inline markup out of a text, so that the model never sees it."""

import bisect
import re
from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass

import regex

from sut_runtime.segmentation.mapped import Edit, Mapped, spliced
from sut_runtime.segmentation.protect import PLACEHOLDER
from sut_runtime.text.tokenizer import Span

_EMPHASIS = [
    *[re.compile(rf"(!?\[)[^\[\]]{{1,300}}+(\]{PLACEHOLDER})")] * 2,  # twice, for a linked image
    re.compile(r"(?<!\w)(__?)[^\W_][^_ ]{0,40} [^_]{0,300}?(?<=\S)(\1)(?!\w)"),
    *(
        re.compile(rf"(?<![\w{sign[-1]}])({sign})[^\s{sign[-1]}].{{0,300}}?(?<=\S)({sign})(?!\w)")
        for sign in (r"\*\*\*", r"\*\*", r"\*", "~~")
    ),
]
# A start or end tag in HTML, Mustache or BBCode.
_TAG = re.compile(
    r"<(/?)([\w-]+)(?:\s[^<>]*)?(?<!/)>|\{\{[#^]?(/?)(\w+)\}\}|\[(/?)(\w+)(?:[= ][^\[\]]*)?\]"
)
# Codes that change the look of what follows: a game's colours, a terminal's, and a subtitle's.
_STYLE_CODE = re.compile(
    r"§(?:[a-fk-orx]|\d(?=[A-Z§%{]|[a-z]{2}))|(?<![^\s.,!?])(?:&[\da-fk-or])++(?=[A-Z][a-z ])"
    r"|(?:\x1b|\\e|\\033|\\x1b|\\u001b)\[[\d;]{0,30}m|\{\\[^{}\r\n]{1,300}+\}"
)
_RESET = re.compile(r"§r|.+\[0?m|\{\\(?:[bius]0|r)\}")
# A subtitle's line break or hard space, or \n between sentences, unless it is in a Windows path.
_SPACE_CODE = regex.compile(
    r"(?:\\N|\\h(?!\p{Ll})|(?<=[.?!]|[.?!]\\n)\\n)(?<!(?::\\|\\[^Nnh]|[A-Z]{2}\\N)\S{0,200})"
    r"(?<!(?<![^\s])\w:\\.)(?!\w{1,60}+(?:\\[^Nnh]|\.[a-z]))"
)
_ESCAPED_QUOTE = re.compile(r"(?<![\\:])\\(['\"])")
_MAY_HAVE_CODES = re.compile(r"[§&\x1b\\]")
_WEBLATE_MARK = re.compile(r"\[X\d+X\]")
_BRACKETS = {
    "(": re.compile(r"(?<!\w)(\()[^()]++(\))"),
    "[": re.compile(r"(?<!\w)(\[)[^\[\]]++(\])"),
}


@dataclass(eq=False, slots=True)
class Mark:
    """Where one tag is in the text that is being translated. What it says is copied from there.

    A file's parser describes a tag as a `Markup`, and the reference to that becomes a mark.
    """

    start: int
    end: int
    # The other tag of its pair, or itself if it may move alone. No word passes a mark with none.
    partner: "Mark | None" = None

    def pair_with(self, other: "Mark") -> None:
        self.partner, other.partner = other, self


class Marks:
    """The marks of one flow, with the source that they point into."""

    def __init__(self, source: str, marks: Iterable[Mark], escapes: Sequence[Edit] = ()) -> None:
        """`escapes` are sorted edits, which `written` applies to whatever it copies."""
        self._source, self._escapes = source, escapes
        self._marks = sorted(marks, key=lambda mark: mark.start)
        self._starts = [mark.start for mark in self._marks]
        self._by_start = {mark.start: mark for mark in self._marks}
        self._by_end = {mark.end: mark for mark in self._marks}

    def within(self, start: int, end: int) -> list[Mark]:
        first, last = (bisect.bisect_left(self._starts, at) for at in (start, end))
        return self._marks[first:last]

    def widened(self, start: int, end: int, *, enclosing: bool) -> tuple[int, int]:
        """Extend a span over adjacent marks whose partners it holds, or that are `enclosing` it."""
        while True:
            before, after = self._by_end.get(start), self._by_start.get(end)
            if before and before.partner and start <= before.partner.start < end + enclosing:
                start = before.start
            elif after and after.partner and start <= after.partner.start < end:
                end = after.end
            else:
                return start, end

    def written(self, start: int, end: int, without: Iterable[Mark] = ()) -> str:
        """Copy a stretch of the source, and leave out the marks in `without`."""
        parts = []
        for mark in without:
            parts.append(self._escaped(start, mark.start))
            start = mark.end
        return "".join(parts) + self._escaped(start, end)

    def _escaped(self, start: int, end: int) -> str:
        first, last = (bisect.bisect_left(self._escapes, (at,)) for at in (start, end))
        return spliced(self._source, self._escapes[first:last], start, end)


def take_codes(text: Mapped) -> tuple[Mapped, list[Mark]]:
    """Turn style codes into marks, pairing a reset with the code before it. Decode space codes."""
    if not _MAY_HAVE_CODES.search(text.text):
        return text, []
    found = list(_STYLE_CODE.finditer(text.text))
    marks = [Mark(*text.origin(*match.span())) for match in found]
    for match, before, mark in zip(found[1:], marks, marks[1:], strict=False):
        if _RESET.fullmatch(match[0]) and before.partner is None:
            mark.pair_with(before)
    return text.edited((*match.span(), "") for match in found).sub(_SPACE_CODE, " "), marks


def take_quote_escapes(text: Mapped) -> tuple[Mapped, str]:
    """Remove the backslashes before quotes, and also return the kinds of quote that had one."""
    quotes = "".join(sorted(set(_ESCAPED_QUOTE.findall(text.text))))
    return text.sub(_ESCAPED_QUOTE, lambda match: match[1]) if quotes else text, quotes


def take_marks(
    source: str, line: Mapped, unknown: Set[str], *, plain_text: bool
) -> tuple[Mapped, list[Mark]]:
    """Turn brackets that the model cannot read into marks, and in plain text Markdown and tags."""
    marks: list[Mark] = []

    def without(pairs: list[tuple[Span, Span]]) -> Mapped:
        for pair in pairs:
            opening, closing = (Mark(*line.origin(*span)) for span in pair)
            opening.pair_with(closing)
            marks.extend((opening, closing))
        return line.edited((*span, "") for span in sorted(s for pair in pairs for s in pair))

    patterns = [pattern for opening, pattern in _BRACKETS.items() if opening in unknown]
    if plain_text and PLACEHOLDER in line.text:
        line = without(_paired_tags(source, line) + _paired_weblate_marks(source, line))
    if plain_text and any(sign in line.text for sign in "*]~_"):
        patterns = _EMPHASIS + patterns
    for pattern in patterns:
        line = without([(match.span(1), match.span(2)) for match in pattern.finditer(line.text)])
    return line, marks


def _paired_tags(source: str, line: Mapped) -> list[tuple[Span, Span]]:
    """Find pairs of protected spans such as <i> and </i>, [b] and [/b], or {{#a}} and {{/a}}."""
    pairs, unclosed = [], {}
    for marker in re.finditer(PLACEHOLDER, line.text):
        if tag := _TAG.fullmatch(source, *line.origin(*marker.span())):
            name = (tag[2] or tag[4] or tag[6]).lower()
            if not (tag[1] or tag[3] or tag[5]):
                unclosed[name] = marker.span()
            elif name in unclosed:
                pairs.append((unclosed.pop(name), marker.span()))
    return pairs


def _paired_weblate_marks(source: str, line: Mapped) -> list[tuple[Span, Span]]:
    """Weblate sends [X16X] for any tag or variable. Two that hug some words are a pair of tags."""
    pairs, opening = [], None
    for marker in re.finditer(PLACEHOLDER, line.text):
        if not _WEBLATE_MARK.fullmatch(source, *line.origin(*marker.span())):
            continue
        if opening is not None and line.text[marker.start() - 1] != " ":
            pairs.append((opening, marker.span()))
            opening = None
        else:
            opens = line.text[marker.end() : marker.end() + 1].isalpha()
            opening = marker.span() if opens else None
    return pairs
