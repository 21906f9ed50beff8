"""Choosing and loading the model for `sut translate`."""

import logging
from collections.abc import Callable

from sut_runtime.api import Model, start_model
from sut_runtime.checkpoints import recommended
from sut_runtime.checkpoints.cascade_folder import AnyFolder, open_model, with_draft
from sut_runtime.checkpoints.hub import FetchError
from sut_runtime.engine.options import EngineOptions
from sut_runtime.errors import SutError
from sut_runtime.formats.readable import sample_words
from sut_runtime.schema.requests import TranslateRequest
from sut_runtime.text.language_id import detect_language, foreign_language
from sut_runtime.text.language_tags import language_name, parse_tag

logger = logging.getLogger(__name__)


def load_translator(
    model: str | None,
    draft: str | None,
    request: TranslateRequest,
    options: EngineOptions,
    read_sample: Callable[[], str],  # returns the input's start, for detecting its language
    loaded: dict[tuple[str, ...], Model],  # the models that are in memory, by their names
) -> tuple[Model, str | None]:
    """Load the named model, or else the default for the request's direction.

    Also returns the target language, which choosing a default may have settled.
    """
    if model is not None:
        if not loaded:
            loaded[model,] = start_model([with_draft(open_model(model), draft)], options)
        return loaded[model,], request.target
    if draft is not None:
        raise SutError("--draft needs --model, the larger model that it proposes tokens for")
    source = _language_of(read_sample(), request) if request.detects_source else request.source
    source, target = default_direction(source or "en", request.target)
    if recommended.is_default_direction(source, target):
        folders = [_open_default(request, target)]
    else:
        folders = _open_opus(source, target)
    names = tuple(getattr(folder, "hub_id", None) or folder.name for folder in folders)
    named = " and then ".join(names)
    logger.info("translating %s to %s with %s; --model chooses another", source, target, named)
    if names not in loaded:
        loaded[names] = start_model(folders, options)
    return loaded[names], target


def _language_of(text: str, request: TranslateRequest) -> str:
    """Text that is too short to tell is taken for English, unless that is the target."""
    words = sample_words(text)
    language = foreign_language(words, "en") or detect_language(words)
    if language is None and request.target and _is_english(request.target):
        raise SutError("the text is too short to show its language; give that with --source")
    return language or "en"


def default_direction(source: str, target: str | None) -> tuple[str, str]:
    """With no target, English goes into German and any other language into English."""
    target = target or ("de" if _is_english(source) else "en")
    for flag, code in (("--source", source), ("--target", target)):
        if not recommended.is_language(code):
            raise SutError(f"{flag} {code[:20]!r} is not a language's code, such as de or pt-BR")
    if parse_tag(source).language == parse_tag(target).language:
        raise SutError(
            f"the source and the target are both {language_name(parse_tag(source).language)}; "
            "give the text's language with --source, and another with --target"
        )
    return source, target


def _open_default(request: TranslateRequest, target: str) -> AnyFolder:
    """At threshold 1 the cascade is just its last stage, so only a budget needs all of it."""
    lowered = request.halting_threshold is not None and request.halting_threshold < 1
    calibrated = request.preset or request.target_macs_per_token or request.min_confidence
    cascade = (lowered or calibrated) and parse_tag(target).language == "de"
    model = recommended.DEFAULT_CASCADE if cascade else recommended.DEFAULT_TRANSLATOR
    try:
        return open_model(model)
    except FetchError as error:
        raise SutError(
            f"the default translator, {model}, could not be downloaded from Hugging Face "
            f"({error.cause}). Try again with a network, or after `sut pull` has filled the "
            "cache; or name the small demonstration model for German, with --model en-de"
        ) from None


def _open_opus(source: str, target: str) -> list[AnyFolder]:
    """Open the Opus-MT model for the direction, or else two that pivot through English."""
    direct = recommended.opus_model(source, target)
    try:
        return [open_model(direct)]
    except FetchError as error:
        failures = f"{direct} could not be downloaded ({error.cause})"
    if not (_is_english(source) or _is_english(target)):
        logger.info("%s; going through English", failures)
        folders = []
        for leg in (recommended.opus_model(source, "en"), recommended.opus_model("en", target)):
            try:
                folders.append(open_model(leg))
            except FetchError as error:
                failures += f", nor could {leg} ({error.cause})"
                break
        else:
            return folders
    raise SutError(
        f"there is no model for {source} to {target}: {failures}. Name one with --model, "
        f"such as {recommended.MULTILINGUAL}; `sut models` lists the choices"
    )


def _is_english(code: str) -> bool:
    return parse_tag(code).language == "en"
