"""Finds where sentences end, with the sentencex library."""

import functools
import itertools
import logging
import re
from typing import Any

from sut_runtime.text.tokenizer import Span

logger = logging.getLogger(__name__)

_WINDOW = 4096  # The splitter can take quadratic time, so it gets this many characters at once.
_STOP = re.compile(r"[.?!]\s(?![a-z])|[。？！]")
# The splitter ignores case, and would take these for abbreviations, such as those of US states.
_ENGLISH_WORDS = re.compile(
    r"\b(?:me|no|ill|art|may|miss|sec|fed|OK|ID|May|Ken|LA|(?<=[a-z] )I)(?=\.\W{1,4}[A-Z])"
)
# It would also end a sentence at the dots in "Ms. Ford", "Nov. 6" and "5 a.m. Eastern".
_ENGLISH_ABBREVIATIONS = re.compile(
    r"\bMs\.(?= \w)|\b(?:Jan|Feb|Mar|Apr|Jun|Jul|Aug|Sept?|Oct|Nov|Dec)\.(?= \d)"
    r"|\b[ap]\.m\.(?= (?:[A-Z]{1,2}T|UTC|Eastern|Central|Pacific|\w{3,6}day)\b)"
)


def sentence_spans(text: str, language: str) -> list[Span]:
    """Return each sentence's span, without whitespace around it. Nothing else is left out."""
    ends = _sentence_ends(text, language.lower().partition("-")[0])
    cuts = sorted({0, len(text), *(min(end, len(text)) for end in ends)})
    spans = (_trimmed(text, start, end) for start, end in itertools.pairwise(cuts))
    return [(start, end) for start, end in spans if start < end]


def _sentence_ends(text: str, language: str) -> list[int]:
    if (splitter := _splitter()) is None:
        return [match.end() for match in _STOP.finditer(text)]
    if language == "en":
        for pattern in (_ENGLISH_WORDS, _ENGLISH_ABBREVIATIONS):
            text = pattern.sub(lambda match: "あ" * len(match[0]), text)
    ends: list[int] = []
    start = 0
    while True:
        window, last = text[start : start + _WINDOW], start + _WINDOW >= len(text)
        if not last and window.count('"') % 2 and (opening := window.rfind('"')) > _WINDOW // 2:
            window = window[:opening]  # One unclosed quote makes the splitter ignore all quotes.
        found = [each["end_index"] for each in splitter.get_sentence_boundaries(language, window)]
        if last:
            return ends + [start + end for end in found]
        # The second half is only context: a quotation that starts there may end past the window.
        taken = [start + end for end in found if end <= _WINDOW // 2]
        ends += taken
        start = ends[-1] if taken and ends[-1] - start > _WINDOW // 8 else start + _WINDOW // 2


@functools.cache
def _splitter() -> Any:
    """Import sentencex if it is there. A checkout also runs where there is little but torch."""
    try:
        import sentencex
    except ImportError:
        logger.warning("sentencex is not installed, so abbreviations will end sentences")
        return None
    return sentencex


def _trimmed(text: str, start: int, end: int) -> Span:
    part = text[start:end]
    start += len(part) - len(part.lstrip())
    return start, start + len(part.strip())
