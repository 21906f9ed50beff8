"""Tells a teacher which languages are meant, and refuses those that it does not have."""

import logging
import re
from collections.abc import Iterable, Mapping
from typing import Any

from sut_runtime.errors import SutError
from sut_runtime.text.language_tags import TagIndex, language_name, standard_code

logger = logging.getLogger(__name__)

# In each pattern, the group that matches is the model's own code for the language.
_PREFIX_TOKEN = re.compile(r">>([a-z]{2,3}(?:_\w+)?)<<|<2([a-z]{2,3}(?:_\w+)?)>")  # Marian, MADLAD
_START_TOKEN = re.compile(  # M2M100, NLLB, mBART
    r"__([a-z]{2,3}(?:_\w+)?)__|([a-z]{3}_[A-Z][a-z]{3})|([a-z]{2}_[A-Z]{2})"
)
_MAX_LISTED = 6


def check_marian_direction(tokenizer: Any, source: str, target: str) -> None:
    """Checks against the tokenizer's settings, since Marian's input may name neither language."""
    sources, targets = (
        (getattr(tokenizer, name, None) or "").split("+") for name in ("source_lang", "target_lang")
    )

    def refusal(wanted: str, codes: list[str]) -> SutError:
        return SutError(
            f"the teacher translates {wanted} {', '.join(codes)}, as its tokenizer_config.json "
            f"says; it cannot do {source} to {target}"
        )

    if all(sources) and not TagIndex(sources).matches(source, as_source=True):
        # A group's code, such as `roa` or `mul`, does not say which languages are in it.
        tags = map(standard_code, sources)
        if not any(tag == "mul" or language_name(tag) == tag for tag in tags):
            raise refusal("from", sources)
        logger.warning("cannot check that %s is among the teacher's %s", source, "+".join(sources))
    has_tokens = _tokens_by_code(tokenizer.get_vocab(), _PREFIX_TOKEN)
    if all(targets) and not has_tokens and not _best_match(target, targets):
        raise refusal("into", targets)


def find_prefix(config: Any, vocabulary: Iterable[str], source: str, target: str) -> str:
    """Returns the prefix that selects the direction: a T5 task's words, or a token like >>fra<<."""
    if tokens := _tokens_by_code(vocabulary, _PREFIX_TOKEN):
        if (code := _best_match(target, tokens)) is None:
            raise SutError(
                f"the teacher translates into {_listed(tokens)}, not {target}; or give --prefix"
            )
        return f"{tokens[code]} "
    tasks = getattr(config, "task_specific_params", None) or {}
    known = [name.removeprefix("translation_") for name in tasks if name.startswith("translation_")]
    if not known:
        return ""
    if (wanted := f"{source}_to_{target}") not in known:
        raise SutError(f"the teacher knows {', '.join(known)}, not {wanted}; or give --prefix")
    return str(tasks[f"translation_{wanted}"].get("prefix", ""))


def check_source_code(vocabulary: Iterable[str], given: str, source: str) -> None:
    codes = {code: code for code in _tokens_by_code(vocabulary, _START_TOKEN)}
    _check_choice("--source-code", given, codes, source)


def check_target_token(vocabulary: Iterable[str], given: str, target: str) -> None:
    """Requires a language token. M2M100's `de` is in the vocabulary, but as a piece of a word."""
    _check_choice("--target-token", given, _tokens_by_code(vocabulary, _START_TOKEN), target)


def _check_choice(flag: str, given: str, choices: Mapping[str, str], language: str) -> None:
    """Checks a flag against its values by language code. With no known `choices`, any passes."""
    if not choices:
        return
    code = next((code for code, choice in choices.items() if choice == given), None)
    if code is None:
        fitting = _best_match(language, choices)
        advice = (
            f"for {language}, give {choices[fitting]}"
            if fitting
            else f"it has {_listed(choices.values())}"
        )
        raise SutError(f"{flag} {given!r} is not one of the teacher's languages; {advice}")
    if not _best_match(language, [code]):  # not refused, since it may be a variety of it
        logger.warning("%s %s does not look like %s", flag, given, language)


def _tokens_by_code(vocabulary: Iterable[str], pattern: re.Pattern[str]) -> dict[str, str]:
    found = filter(None, map(pattern.fullmatch, sorted(vocabulary)))
    return {match[match.lastindex or 0]: match[0] for match in found}


def _best_match(language: str, codes: Iterable[str]) -> str | None:
    return next((code for _, code in TagIndex(codes).matches(language)), None)


def _listed(names: Iterable[str]) -> str:
    every = list(names)
    more = f" and {len(every) - _MAX_LISTED} more" if len(every) > _MAX_LISTED else ""
    return ", ".join(every[:_MAX_LISTED]) + more
