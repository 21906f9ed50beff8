"""LibreTranslate's API."""

import contextlib
import json
from typing import Any, Literal, NotRequired, TypeVar

from fastapi.responses import JSONResponse, Response
from pydantic import BaseModel, ConfigDict
from typing_extensions import TypedDict

from sut_runtime.checkpoints.recommended import advice_for
from sut_runtime.errors import InvalidValueError
from sut_runtime.formats.catalogue import SUFFIXES
from sut_runtime.formats.readable import sample_words
from sut_runtime.pipeline.resolve import Submission
from sut_runtime.records import Record, Texts, build, option
from sut_runtime.registry.routing import abridged, require_translator
from sut_runtime.schema.replies import Notice, Reply, Result
from sut_runtime.schema.requests import Budget, TranslateRequest, as_list
from sut_runtime.text.language_id import Guess, rank_languages
from sut_runtime.text.language_tags import TagIndex, language_name
from sut_runtime.translation.languages import SOURCE_ODDS, TARGET_ODDS, describe_language
from sut_server.engine_process.supervisor import EngineDownError
from sut_server.http.body import glossary_field, parse_form, parse_json
from sut_server.http.context import RequestContext
from sut_server.http.error_replies import Failure
from sut_server.http.responder import Answer
from sut_server.http.routes import Errors, Routes
from sut_server.service.execution import execute
from sut_server.service.workers import work

Fields = TypeVar("Fields", "Translation", "Text")

_MEANINGS = {
    400: "A bad field, an unsupported language, a size limit or a missing key",
    403: "The API key is wrong",
    408: "The body did not arrive in time",
    429: "The queue is full, or the key's quota is spent; see Retry-After",
    503: "Starting, shutting down, or the engine is being replaced",
    504: "Not done by the deadline",
}
_STATUSES = {
    "missing_api_key": 400,
    "invalid_api_key": 403,
    "too_large": 400,
    "model_not_found": 400,
}
_NUMBERS = {"alternatives"} | Budget.model_fields.keys() - {"preset"}
_FRONTEND_TIMEOUT_MS = 500
_MIN_LISTED_PROBABILITY = 0.05
PATHS = ("/translate", "/translate_file", "/detect", "/languages", "/suggest", "/frontend/settings")


class Text(Record):
    model_config = ConfigDict(extra="ignore")  # as LibreTranslate does

    q: Texts = option(description="One text, or a list of them.")
    api_key: str | None = None

    def model_post_init(self, _: Any) -> None:
        if not self.q:
            raise InvalidValueError("q is empty", "q")


class Options(Budget):
    """What a text and a file have in common."""

    source: str = option(description="A language code, or auto.")
    target: str = option(description="A language code.")
    glossary: dict[str, str] | str | None = option(
        None,
        "Terms with their translations, or the name of one of the server's glossaries. "
        "A term such as ^Open$ matches only a whole string.",
    )


class Translation(Options, Text):
    format: Literal["text", "html"] = "text"
    alternatives: int = option(0, "Other translations to return, at most.", ge=0, le=63)


class Detection(TypedDict):
    confidence: float  # 0 to 100
    language: str


class Translated(TypedDict):
    translatedText: Texts
    detectedLanguage: NotRequired[Detection | list[Detection]]
    alternatives: NotRequired[list[str] | list[list[str]]]
    pivot: NotRequired[str | list[str | None]]
    warnings: NotRequired[list[Notice] | list[list[Notice]]]


class Language(TypedDict):
    code: str
    name: str
    targets: list[str]


class Error(BaseModel):
    error: str


def refuse(failure: Failure) -> Response:
    status = _STATUSES.get(failure.code, failure.status)
    missing = failure.code == "missing_api_key"
    message = "this server needs an API key, in api_key" if missing else failure.message
    return JSONResponse({"error": message}, status, failure.headers if status > 403 else None)


ERRORS = Errors(refuse, Error, _MEANINGS)


def add_routes(routes: Routes) -> None:
    service, example = routes.service, {"q": "Hi!", "source": "en", "target": "de"}
    routes.post("/translate", translate_as_libretranslate, Translation, Translated, example, ERRORS)
    example = {"q": "Wo ist der Bahnhof?"}
    routes.post("/detect", detect_language, Text, list[Detection], example, ERRORS)

    @routes.get("/languages")
    async def languages() -> list[Language]:
        """The languages, each with those that it can be translated into."""
        return [
            Language(code=code, name=language_name(code), targets=targets)
            for code, targets in service.residency.current.languages.items()
        ]

    @routes.get("/frontend/settings")
    async def frontend_settings() -> dict[str, Any]:
        """What LibreTranslate's apps ask before they start."""
        served = service.residency.current.languages
        pairs = ((source, target) for source in served for target in served[source])
        first = zip(("source", "target"), next(pairs, ()), strict=False)
        return {
            "charLimit": service.limits.max_characters,
            "apiKeys": service.keys.required,
            "keyRequired": service.keys.required,
            "suggestions": False,
            "filesTranslation": True,
            "supportedFilesFormat": list(SUFFIXES),
            "frontendTimeout": _FRONTEND_TIMEOUT_MS,
            "language": {side: {"code": code, "name": language_name(code)} for side, code in first},
        }


async def translate_as_libretranslate(context: RequestContext) -> Answer:
    """Translate, as LibreTranslate does. Fields may also come as a form or in the query."""
    request = await _read(context, Translation)
    texts, beam = as_list(request.q), request.alternatives + 1
    context.service.limits.require("max_beam_size", beam, f"alternatives needs a beam of {beam}")
    require_translator(context.models)
    source, target = resolve_direction(request, context.snapshot.languages)
    results = [Result(text=text, finish_reason="stop", logprob=0, warnings=[]) for text in texts]
    if source != target:
        fields: dict[str, Any] = {"text": texts, "format": request.format}
        fields |= {"source": source, "target": target}
        fields |= {"beam_size": beam, "n_best": beam, "glossary": request.glossary}
        native = build(TranslateRequest, fields | request.budget())
        results = (await _run_across_restart(context, native))["results"]

    columns: dict[str, list[Any]] = {"translatedText": [result["text"] for result in results]}
    if source == "auto":
        columns["detectedLanguage"] = [
            _detection(result["source"], result["source_confidence"]) for result in results
        ]
    if request.alternatives:
        columns["alternatives"] = [_alternatives(result) for result in results]
    if any("pivot" in result for result in results):
        columns["pivot"] = [result.get("pivot") for result in results]
    if any(result["warnings"] for result in results):
        columns["warnings"] = [result["warnings"] for result in results]
    return {
        key: values[0] if isinstance(request.q, str) else values for key, values in columns.items()
    }


async def _run_across_restart(context: RequestContext, request: TranslateRequest) -> Reply:
    """Weblate stops using a server for half an hour after one 503, so a request waits instead."""
    supervisor = context.service.supervisor
    await supervisor.wait_for_restart()
    if supervisor.ready:
        with contextlib.suppress(EngineDownError):
            return await execute(context, Submission(request))
        await supervisor.wait_for_restart()
    return await execute(context, Submission(request))


async def detect_language(context: RequestContext) -> Answer:
    """The languages that a text may be in, best first."""
    text, served = " ".join(as_list((await _read(context, Text)).q)), context.snapshot.languages
    odds = {code: SOURCE_ODDS if targets else TARGET_ODDS for code, targets in served.items()}

    def rank() -> list[Guess]:  # text without letters has none, and gets a confidence of 0
        words = sample_words(text)
        return rank_languages(words, odds) if any(map(str.isalpha, words)) else []

    best, *others = await work(len(text), rank) or [Guess(next(iter(served), "en"), 0)]
    close = [guess for guess in others if guess.probability >= _MIN_LISTED_PROBABILITY]
    return [_detection(*guess) for guess in (best, *close)]


def _detection(language: str, probability: float) -> Detection:
    return Detection(confidence=round(100 * probability, 1), language=language)


async def _read(context: RequestContext, kind: type[Fields]) -> Fields:
    """Read a request's fields from its query string and its body, which wins."""
    body, limits = await context.read(), context.service.limits
    content_type = context.http.headers.get("content-type", "")

    def parse() -> dict[str, Any]:
        fields = _grouped(parse_form(context.http.scope["query_string"], "", limits))
        is_json = "json" in content_type.partition(";")[0] or body.lstrip().startswith(b"{")
        if not (body and is_json):
            return fields | _grouped(parse_form(body, content_type, limits))
        if not isinstance(parsed := parse_json(body, limits), dict):
            raise InvalidValueError("the body must be a JSON object")
        return fields | parsed

    request = build(kind, admit(context, await work(len(body), parse)))
    if getattr(request, "format", "text") == "text":  # a page's text is counted once it is parsed
        limits.check_texts(as_list(request.q), "q")
    return request


def admit(context: RequestContext, fields: dict[str, Any]) -> dict[str, Any]:
    """Check the key and enter the queue. Return the fields, with a form's numbers converted."""
    key = fields.pop("api_key", None)
    context.authorise(key if isinstance(key, str) else None)
    context.enter_queue()
    context.note_priority(fields.get("priority"))
    if isinstance(fields.get("glossary"), str):
        fields["glossary"] = glossary_field(fields["glossary"], context.service.limits)
    for name in _NUMBERS & fields.keys():
        if isinstance(fields[name], str):
            with contextlib.suppress(ValueError, RecursionError):
                fields[name] = json.loads(fields[name] or "null")
    if fields.get("format") == "":
        del fields["format"]
    if type(fields.get("alternatives")) is int:
        fields["alternatives"] = max(fields["alternatives"], 0)
    return fields


def _grouped(pairs: list[tuple[str, str]]) -> dict[str, Any]:
    """Turn a form into fields. A repeated `q` becomes a list."""
    texts = [value for name, value in pairs if name == "q"]
    return dict(pairs) | ({"q": texts} if len(texts) > 1 else {})


def resolve_direction(request: Options, targets: dict[str, list[str]]) -> tuple[str, str]:
    """Match the source and the target to served languages' tags. The source may stay `auto`."""
    index = TagIndex(targets)

    def refusal(cause: str) -> InvalidValueError:
        """The error also names a model that would serve the direction, if one is known."""
        asked = "en" if request.source.lower() == "auto" else request.source
        advice = advice_for(asked, request.target)
        return InvalidValueError(f"{cause}. {advice}" if advice else cause)

    def served(code: str, *, as_source: bool = False) -> str:
        if matches := index.matches(code, as_source=as_source):
            return matches[0][1]
        known = abridged(list(targets)) or "none"
        raise refusal(f"{describe_language(code[:20])} is not supported; there is {known}")

    target = served(request.target)
    if request.source.lower() == "auto":
        return "auto", target
    source = served(request.source, as_source=True)
    alike = index.matches(source, as_source=True)
    reachable = (tag for _, code in alike for tag in targets[code])
    if source != target and {tag for _, tag in index.matches(target)}.isdisjoint(reachable):
        raise refusal(
            f"cannot translate {describe_language(source)} into {describe_language(target)}; "
            f"its targets are {abridged(targets[source]) or 'none'} (see /languages)"
        )
    return source, target


def _alternatives(result: Result) -> list[str]:
    texts = dict.fromkeys(alternative["text"] for alternative in result.get("alternatives", []))
    return [text for text in texts if text != result["text"]]
