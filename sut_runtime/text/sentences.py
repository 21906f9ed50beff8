"""Finding sentences."""

import itertools

from sut_runtime.text.tokenizer import Span


def sentence_spans(text: str, language: str) -> list[Span]:
    """In order, without the whitespace around them. Every other character is in exactly one."""
    import sentencex  # late: the rest of the runtime works without it

    found = sentencex.get_sentence_boundaries(language.lower().partition("-")[0], text)
    cuts = sorted({0, len(text), *(min(boundary["end_index"], len(text)) for boundary in found)})
    spans = (trimmed(text, start, end) for start, end in itertools.pairwise(cuts))
    return [(start, end) for start, end in spans if start < end]


def trimmed(text: str, start: int, end: int) -> Span:
    part = text[start:end]
    start += len(part) - len(part.lstrip())
    return start, start + len(part.strip())
