"""Telling which language a text is in."""

import functools
from collections.abc import Mapping
from typing import Any

from typing_extensions import TypedDict

from sut_runtime.documents.html import read_html
from sut_runtime.documents.mapped import Mapped
from sut_runtime.documents.protect import MARKER, protect_delimited
from sut_runtime.text.language_tags import parse_tag

_SAMPLE_CHARACTERS = 2000
_PAGE_CHARACTERS = 50_000  # of HTML, in which the sample is looked for
# A few words fit many languages. Most likely they are in one that is served, above all as a source.
_SOURCE_ODDS, _TARGET_ODDS = 10, 5
_MIN_CONFIDENCE = 5


class Detection(TypedDict):
    confidence: float  # 0 to 100
    language: str


def detect(text: str, targets: Mapping[str, list[str]], *, html: bool = False) -> list[Detection]:
    """Best first. A text with no letters is in no language."""
    if html:
        text = " ".join(flow.text.text for flow in read_html(text[:_PAGE_CHARACTERS])[0])
    sample = Mapped.of(text.strip()[:_SAMPLE_CHARACTERS])
    words = MARKER.sub(" ", protect_delimited(sample).text)
    if not any(map(str.isalpha, words)):
        return []
    odds = {
        parse_tag(c).language: _SOURCE_ODDS if into else _TARGET_ODDS for c, into in targets.items()
    }
    weights = {code: p * odds.get(code, 1) for code, p in _identifier().rank(words)}
    total = sum(weights.values())
    ranked = [
        Detection(confidence=round(100 * weight / total, 1), language=code)
        for code, weight in sorted(weights.items(), key=lambda pair: -pair[1])
    ]
    return ranked[:1] + [other for other in ranked[1:] if other["confidence"] >= _MIN_CONFIDENCE]


@functools.cache
def _identifier() -> Any:
    from py3langid import langid  # late: its tables take a moment to load, and much memory

    return langid.LanguageIdentifier.from_model_file(langid.MODEL_FILE, norm_probs=True)
