"""Telling which language a text is in."""

import functools
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from typing_extensions import TypedDict

from sut_runtime.documents.html import read_html
from sut_runtime.documents.mapped import Mapped
from sut_runtime.documents.protect import MARKER, protect_delimited
from sut_runtime.text.language_tags import TagIndex, parse_tag

_SAMPLE_CHARACTERS = 2000
_PAGE_CHARACTERS = 50_000  # of HTML, in which the sample is looked for
# A few words fit many languages. Most likely they are in one that is served, above all as a source.
_SOURCE_ODDS, _TARGET_ODDS = 10, 5
_MIN_CONFIDENCE, _SURE = 5, 80
_SURE_FROM_WORDS = 4
_LONG = 60  # letters, from which the likeliest language is believed even if its kin come close
_LAST_LATIN = "\u036f"


class Detection(TypedDict):
    confidence: float  # 0 to 100
    language: str


def sample_words(text: str, *, html: bool = False) -> str:
    """The start of a text, without its markup, addresses and code."""
    if html:
        text = " ".join(flow.text.text for flow in read_html(text[:_PAGE_CHARACTERS])[0])
    sample = Mapped.of(text.strip()[:_SAMPLE_CHARACTERS])
    return MARKER.sub(" ", protect_delimited(sample).text)


def detect_each(
    samples: Iterable[str], targets: Mapping[str, list[str]], target: str, check: Callable[[], None]
) -> list[Detection]:
    """A language for each of a request's texts. `check` may raise, to abandon the work.

    A few words fit many languages. Such a text takes the language of the longer texts beside it,
    or else one that can be translated into `target`.
    """
    found = []
    for words in samples:
        check()
        # numpy drops and retakes the GIL so often here that a waiting thread never gets its turn.
        time.sleep(0)
        found.append((words, detect(words, targets)))
    sure: Counter[str] = Counter()
    for words, ranked in found:
        if ranked and _is_sure(words, ranked[0]):
            sure[ranked[0]["language"]] += len(words)
    sources = [source for source, into in targets.items() if target in into]
    usual = [language for language, _ in sure.most_common(1)]
    served, allowed = TagIndex(targets), TagIndex(usual or sources)

    def choose(words: str, ranked: list[Detection]) -> Detection:
        if not ranked:
            return Detection(confidence=0, language=target)
        if _is_sure(words, ranked[0]) or not (usual or sources):
            return ranked[0]
        if not usual and ranked[0]["confidence"] >= _SURE and served.matches(ranked[0]["language"]):
            return ranked[0]
        fallback = Detection(confidence=0, language=(usual or sources)[0])
        return next((d for d in ranked if allowed.matches(d["language"])), fallback)

    return [choose(*pair) for pair in found]


def _is_sure(words: str, best: Detection) -> bool:
    """A script of its own shows a language in one word. Latin letters take several."""
    letters = [character for character in words if character.isalpha()]
    other_script = sum(character > _LAST_LATIN for character in letters) > len(letters) / 2
    few = len(words.split()) < _SURE_FROM_WORDS and words.isascii()
    return other_script or (best["confidence"] >= _SURE and not few) or len(letters) >= _LONG


def detect(words: str, targets: Mapping[str, list[str]]) -> list[Detection]:
    """Best first. A text with no letters is in no language."""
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
