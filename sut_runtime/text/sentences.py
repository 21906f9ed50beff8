"""Finding sentences."""

import itertools
import re

from sut_runtime.text.tokenizer import Span

# The splitter ignores case, and would take these for abbreviations, such as those of US states.
_ENGLISH_WORDS = re.compile(
    r"\b(?:me|no|ill|art|may|miss|sec|fed|OK|ID|May|Ken|LA|(?<=[a-z] )I)(?=\.\W{1,4}[A-Z])"
)


def sentence_spans(text: str, language: str) -> list[Span]:
    """In order, without the whitespace around them. Every other character is in exactly one."""
    import sentencex  # late: the rest of the runtime works without it

    language = language.lower().partition("-")[0]
    masked = (
        _ENGLISH_WORDS.sub(lambda match: "あ" * len(match[0]), text) if language == "en" else text
    )
    found = sentencex.get_sentence_boundaries(language, masked)
    cuts = sorted({0, len(text), *(min(boundary["end_index"], len(text)) for boundary in found)})
    spans = (trimmed(text, start, end) for start, end in itertools.pairwise(cuts))
    return [(start, end) for start, end in spans if start < end]


def trimmed(text: str, start: int, end: int) -> Span:
    part = text[start:end]
    start += len(part) - len(part.lstrip())
    return start, start + len(part.strip())
