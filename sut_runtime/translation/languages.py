"""Sorting a request's texts by language, so that each goes to a model that reads it.

A stated `source` is obeyed. With none, a text is taken to be in the default model's source
language unless it plainly is not. With `auto`, each text's language is detected. Texts in one
language make a *group*, which runs as a job of its own. docs/languages.md has the rules.
"""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from sut_runtime.budget import check_caller
from sut_runtime.errors import InvalidValueError
from sut_runtime.formats.readable import sample_words
from sut_runtime.registry.routing import Leg, choose_route
from sut_runtime.registry.served import Served
from sut_runtime.schema.replies import Notice, Result
from sut_runtime.schema.requests import Request, ScoreRequest, TranslateRequest, as_list
from sut_runtime.text import language_id
from sut_runtime.text.language_id import Guess, foreign_language, identifier_code
from sut_runtime.text.language_tags import language_name

_MIN_WORDS_TO_REFUSE = 6
_PAUSE_INTERVAL_S = 0.001  # Even `sleep(0)` takes longer than reading a sentence does.
_COUNTED_LINES = 20  # among more lines than this, one long one cannot outweigh the rest
# A few words fit many languages. Most likely they are in one that is served, above all as a source.
SOURCE_ODDS, TARGET_ODDS = 10, 5
# With `auto`, a text is left as it is for being in the target language only if the languages that
# could be translated are this unlikely, all together.
_MAX_SOURCE_PROBABILITY = 0.02


class Group(NamedTuple):
    route: list[Leg]
    indices: Sequence[int]  # of its texts


class Finding(NamedTuple):
    """What language detection adds to a text's result."""

    warnings: list[Notice]
    source_confidence: float | None = None

    def add_to(self, result: Result) -> None:
        result["warnings"] = self.warnings + result["warnings"]
        if self.source_confidence is not None:
            result["source_confidence"] = self.source_confidence


@dataclass(frozen=True)
class Sorting:
    request: Request  # with its target, if detection had to choose one
    groups: list[Group]  # in the order in which they run; the last has the most text
    copies: dict[int, str] = field(default_factory=dict)  # the language of each that no model gets
    findings: dict[int, Finding] = field(default_factory=dict)

    @classmethod
    def whole(cls, request: Request, route: list[Leg]) -> "Sorting":
        """Every text takes the same route."""
        return cls(request, [Group(route, range(len(as_list(getattr(request, "text", None)))))])


def sort_by_language(models: Sequence[Served], request: Request, readable: list[str]) -> Sorting:
    """`readable` has the words of each of the request's texts, without any markup."""
    if not isinstance(request, TranslateRequest | ScoreRequest) or request.text is None:
        return Sorting.whole(request, choose_route(models, request))
    return _Sorter(models, request).sort(readable)


def describe_language(code: str) -> str:
    """For a message: `German (de)`."""
    return f"{name} ({code})" if (name := language_name(code)) != code else repr(code)


class _Sorter:
    def __init__(self, models: Sequence[Served], request: TranslateRequest | ScoreRequest) -> None:
        self._models, self._request = models, request
        self._routes: dict[tuple[str, str | None], list[Leg]] = {}

    def sort(self, readable: list[str]) -> Sorting:
        request, default = self._request, self._default_route()
        expected, is_raw = default[0].source, getattr(request, "raw", False)
        if expected is None or (is_raw and not request.detects_source):  # None is a task's source
            return Sorting.whole(request, default)
        samples = [sample_words(text) for text in _paced(readable)]
        whole = language_id.sample(" ".join(samples))
        foreign = foreign_language(whole, expected)
        if foreign is not None and _is_mostly_in(expected, readable):
            foreign = None
        if request.stated_source is not None:
            return self._obeyed(default, samples, foreign)
        if foreign is not None and not self._is_welcome(foreign):
            if language_id.count_words(whole) >= _MIN_WORDS_TO_REFUSE:
                raise self._refusal(foreign)
            foreign = None if len(samples) > 1 else foreign
        # A score or a raw text is never copied, so all of a request's texts take one route.
        if is_raw or isinstance(request, ScoreRequest):
            if request.detects_source:
                foreign = self._detected([whole], expected)[0].language
            route = (foreign and self._route(foreign, request.target)) or default
            return self._obeyed(route, [] if is_raw else samples, None)
        if request.detects_source:
            guesses = self._detected(samples, expected)
            sorting = self._grouped(request, default, [g.language for g in guesses], samples)
            for index, guess in enumerate(guesses):
                sorting.findings[index] = Finding([], round(guess.probability, 3))
            return sorting
        usual = foreign or expected
        if len(samples) == 1:
            return self._grouped(request, default, [usual], samples)
        languages = [foreign_language(words, usual) or usual for words in _paced(samples)]
        return self._grouped(request, default, languages, samples)

    def _default_route(self) -> list[Leg]:
        """The route of the stated source, or else of the first model that has the target."""
        request = self._request
        if not request.detects_source:
            return choose_route(self._models, request)
        try:
            route = choose_route(self._models, request.model_copy(update={"source": None}))
        except InvalidValueError:
            # No model writes the target. If one reads it, text in it can still come back as it is.
            copies = isinstance(request, TranslateRequest) and not request.raw
            if copies and request.target and (route := self._route(request.target, None)):
                return route
            raise
        # A task has no languages, and routing refuses `auto` for it as it does any other source.
        return route if route[0].source else choose_route(self._models, request)

    def _route(self, source: str, target: str | None) -> list[Leg]:
        """Empty if there is none."""
        if (source, target) not in self._routes:
            asked = self._request.model_copy(update={"source": source, "target": target})
            try:
                self._routes[source, target] = choose_route(self._models, asked)
            except InvalidValueError:
                self._routes[source, target] = []
        return self._routes[source, target]

    def _is_welcome(self, language: str) -> bool:
        """Whether a whole request in this language is answered, if only with a copy."""
        request = self._request
        if self._route(language, request.target):
            return True
        if isinstance(request, ScoreRequest) or request.raw or not _same(language, request.target):
            return False
        return request.detects_source or bool(self._route(language, None))

    def _refusal(self, language: str) -> InvalidValueError:
        message = f"the text is in {describe_language(language)}"
        try:
            choose_route(self._models, self._request.model_copy(update={"source": language}))
        except InvalidValueError as error:
            message += f": {error}"
        return InvalidValueError(message, "source")

    def _obeyed(self, route: list[Leg], samples: list[str], foreign: str | None) -> Sorting:
        """Every text takes the route. `foreign` is the language of them all, if that is another."""
        sorting, source = Sorting.whole(self._request, route), route[0].source
        assert source is not None
        for index, words in enumerate(_paced(samples)):
            found = foreign_language(words, foreign or source) or foreign
            if found is not None and not _same(found, source):
                message = (
                    f"the text seems to be in {describe_language(found)}, "
                    f"but was read as {describe_language(source)}"
                )
                sorting.findings[index] = Finding([Notice(code="wrong_source", message=message)])
        return sorting

    def _detected(self, samples: list[str], expected: str) -> list[Guess]:
        """Each text's language: the one that it shows by itself, or else that of the longer texts
        beside it, or else the likeliest that can be translated."""
        target = self._request.target
        served = {source for model in self._models for source in model.directions.sources}
        sources = {identifier_code(source) for source in served if self._route(source, target)}
        odds = dict.fromkeys([target] if target else [], TARGET_ODDS)
        odds |= dict.fromkeys(sources, SOURCE_ODDS)
        rankings = [
            dict(language_id.rank_languages(words, odds)) if any(map(str.isalpha, words)) else {}
            for words in _paced(samples)
        ]
        likely = [self._likely(*pair, sources) for pair in zip(samples, rankings, strict=True)]
        amounts: Counter[str] = Counter()
        for words, language in zip(samples, likely, strict=True):
            if language is not None and _is_telling(words):
                amounts[language] += len(words)
        usual = max(amounts, key=amounts.__getitem__, default=None)
        guesses = []
        for words, ranking, shown in zip(_paced(samples), rankings, likely, strict=True):
            language = (
                (shown if _is_telling(words) else None)
                or foreign_language(words, usual or expected)
                or usual
                or shown
                or next((code for code in ranking if code in sources), expected)
            )
            guesses.append(Guess(language, ranking.get(identifier_code(language), 0.0)))
        return guesses

    def _likely(self, words: str, ranking: dict[str, float], sources: set[str]) -> str | None:
        """The words' likeliest language, if it is believable and is a source or the target."""
        if not ranking:
            return None
        best = Guess(*next(iter(ranking.items())))
        if best.language in sources:
            is_clear = language_id.is_in_another_script(words) or language_id.is_sure(words, best)
        else:
            translatable = sum(ranking.get(source, 0) for source in sources)
            is_clear = _same(best.language, self._request.target)
            is_clear &= language_id.is_sure(words, best) and translatable < _MAX_SOURCE_PROBABILITY
        return best.language if is_clear else None

    def _grouped(
        self,
        request: TranslateRequest,
        default: list[Leg],
        languages: list[str],
        samples: list[str],
    ) -> Sorting:
        """If the request gave no target, the group with the most text settles it."""
        if not request.detects_source and set(languages) <= {default[0].source}:
            return Sorting.whole(request, default)
        amounts: Counter[str] = Counter()
        for language, words in zip(languages, samples, strict=True):
            amounts[language] += len(words)
        by_amount = [language for language, _ in amounts.most_common()]
        first = next(
            filter(None, (self._route(code, request.target) for code in by_amount)), default
        )
        target = request.target or first[-1].target
        assert target is not None
        groups, copies = [], dict[int, str]()
        for language in by_amount:
            indices = [index for index, found in enumerate(languages) if found == language]
            if route := self._route(language, target):
                groups.append(Group(route, indices))
            else:
                copies |= dict.fromkeys(indices, language)
        largest, *others = groups or [Group(default, [])]
        return Sorting(request.model_copy(update={"target": target}), [*others, largest], copies)


def _paced(texts: list[str]) -> Iterator[str]:
    pause_at = time.monotonic() + _PAUSE_INTERVAL_S
    for index, text in enumerate(texts):
        if index:
            check_caller()
        if time.monotonic() > pause_at:
            # numpy drops and retakes the GIL so often that a waiting thread would starve.
            time.sleep(0)
            pause_at = time.monotonic() + _PAUSE_INTERVAL_S
        yield text


def _is_mostly_in(language: str, readable: list[str]) -> bool:
    """Whether a request of a few lines has most of them in that language, however short."""
    starts = (text[: language_id.SAMPLE_CHARACTERS] for text in readable[: _COUNTED_LINES + 1])
    lines = [line for text in starts for line in text.splitlines() if any(map(str.isalpha, line))]
    ranked = (language_id.rank_languages(line) for line in lines[:_COUNTED_LINES])
    matching = sum(_same(guesses[0].language, language) for guesses in ranked)
    return len(lines) <= _COUNTED_LINES and matching > len(lines) / 2


def _is_telling(words: str) -> bool:
    """Whether a text's own language counts for more than that of the texts beside it."""
    return language_id.is_long_enough(words) or not words.isascii()


def _same(language: str, other: str | None) -> bool:
    return other is not None and identifier_code(language) == identifier_code(other)


def copied_result(request: TranslateRequest, text: str, language: str) -> Result:
    """The result for a text that no model gets. With `auto`, one in the target needs no warning."""
    assert request.target is not None
    result: Result = {
        "text": text,
        "source": language,
        "target": request.target,
        "finish_reason": "stop",
        "logprob": 0.0,
        "score": 0.0,
        "warnings": [],
    }
    if not (request.detects_source and _same(language, request.target)):
        message = f"the text seems to be in {describe_language(language)}, so it was copied"
        result["warnings"].append({"code": "foreign_language", "message": message})
    if request.n_best > 1:
        result["alternatives"] = []
    if request.segments:
        result["segments"] = []
    if request.wants_tokens:
        result["input_tokens"], result["output_tokens"] = [], []
    return result
