"""From a request's schema, choices or regular expression to a grammar that its model can follow."""

import contextlib
import json
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from llguidance import regex_to_lark

from sut_runtime.budget import check_caller
from sut_runtime.errors import GrammarError, InvalidValueError, TooLargeError, first_line
from sut_runtime.generation.json_schemas import check_is_schema, enforceable
from sut_runtime.registry.served import ServedModel
from sut_runtime.schema.requests import GenerateRequest, StructuredOptions
from sut_runtime.text.matchers import Matcher
from sut_runtime.text.trials import try_grammar

MAX_GRAMMAR_SIZE = 262_144  # characters
_SEARCH_S = 5.0  # how long to look for the faulty part of a grammar that was refused
# Each gap in the JSON may hold one space, or one line break and its indent, so whitespace always
# ends. A model that wants to indent must be allowed to, or it often writes `{}` instead.
_INDENTED = {"whitespace_pattern": r" |\n[ \t]{0,32}"}
# This is how Python writes JSON, and how chat templates write calls. Most of it is forced.
_ONE_LINE = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}


@dataclass(frozen=True)
class Grammar:
    lark: str  # in llguidance's Lark, with a `start` rule and no end tokens
    param: str  # the request's field that an error names
    shown_ids: frozenset[int] = frozenset()  # special tokens that are written out in the text
    # The right sides of the rules that came from the caller, by the names that an error gives them.
    parts: Mapping[str, str] = field(default_factory=dict)


class CompiledGrammar(NamedTuple):
    source: Grammar
    matcher: Matcher


def compile_grammar(
    model: ServedModel, request: GenerateRequest, given: Grammar | None
) -> CompiledGrammar | None:
    """Compile the `given` grammar, or else the request's own if it has one.

    The engine compiles it again in its own process. One that is faulty or slow never gets there.
    """
    if given is None:
        if (rule := output_rule(request)) is None:
            return None
        given = Grammar(f"start: {rule}", request.structure_field or "")
    else:
        _check_whole(given)
    if request.ignore_eos:
        raise InvalidValueError(f"ignore_eos cannot be used with {given.param}", "ignore_eos")
    with refusing(given.param, given.param):
        return CompiledGrammar(given, model.grammar_compiler.compile(given.lark))


def output_rule(request: StructuredOptions) -> str | None:
    """Give the right side of a Lark rule for the form that the request's output must have.

    This compiles it, so call it off the event loop.
    """
    if (param := request.structure_field) is None:
        return None
    if (wanted := request.structured_outputs) is None:
        named = request.response_format and request.response_format.get("json_schema")
        schema = named["schema"] if named else {"type": "object"}
        name = f"{param}.json_schema.schema"
        return _checked(json_rule(schema, name, param), name, param)
    if (choices := wanted.get("choice")) is not None:
        if not choices:
            raise InvalidValueError(f"{param}.choice is empty", param)
        # As one terminal, thousands of choices cost no more than a few.
        escaped = ("".join(c if c.isalnum() else rf"\x{{{ord(c):x}}}" for c in t) for t in choices)
        return _checked(f"/({'|'.join(escaped)})/", f"{param}.choice", param)
    if (pattern := wanted.get("regex")) is not None:
        _check_size(pattern, f"{param}.regex", param)
        if (len(pattern) - len(pattern.rstrip("\\"))) % 2:
            raise InvalidValueError(f"{param}.regex ends with a lone backslash", param)
        if any("\ud800" <= character <= "\udfff" for character in pattern):
            raise InvalidValueError(f"{param}.regex has a lone surrogate", param)
        return _checked(f"/{regex_to_lark(pattern, 'dw') or '()'}/", f"{param}.regex", param)
    schema = wanted["json"]
    if isinstance(schema, str):
        _check_size(schema, f"{param}.json", param)
        with _as_json(f"{param}.json", param):
            schema = json.loads(schema)
    return _checked(json_rule(schema, f"{param}.json", param), f"{param}.json", param)


def json_rule(schema: object, name: str, param: str, *, for_tool: bool = False) -> str:
    """Give the right side of a Lark rule for a JSON schema, which an error calls `name`.

    A tool's arguments are on one line, with the required ones first.
    """
    if not isinstance(schema, dict):
        raise InvalidValueError(f"{name} must be a JSON schema, which is an object", param)
    with _as_json(name, param):
        _check_size(text := json.dumps(schema, allow_nan=False), name, param)
        with refusing(name, param):
            check_is_schema(copy := json.loads(text))
            narrowed = enforceable(copy, required_first=for_tool)
        text = json.dumps(narrowed | {"x-guidance": _ONE_LINE if for_tool else _INDENTED})
    return f"%json {text}"


def literal(text: str) -> str:
    """Quote a text for Lark."""
    return json.dumps(text)


def _check_whole(grammar: Grammar) -> None:
    """All its parts share one trial's limits. They are tried singly only to name a faulty one."""
    try:
        _check(grammar.lark, grammar.param, grammar.param)
    except TooLargeError:
        raise
    except InvalidValueError:
        deadline = time.monotonic() + _SEARCH_S
        for name, rule in grammar.parts.items():
            if time.monotonic() < deadline:
                _checked(rule, name, grammar.param)
        raise


def _checked(rule: str, name: str, param: str) -> str:
    _check(f"start: {rule}", name, param)
    return rule


def _check(lark: str, name: str, param: str) -> None:
    _check_size(lark, name, param)
    check_caller()
    with refusing(name, param):
        try_grammar(lark)


def _check_size(text: str, name: str, param: str) -> None:
    if len(text) > MAX_GRAMMAR_SIZE:
        message = f"{name} comes to {len(text)} characters; the limit is {MAX_GRAMMAR_SIZE}"
        raise TooLargeError(message, param)


@contextlib.contextmanager
def refusing(name: str, param: str) -> Iterator[None]:
    try:
        yield
    except GrammarError as error:
        raise InvalidValueError(f"{name} cannot be enforced: {error}", param) from None
    except TooLargeError as error:
        raise TooLargeError(f"{name} is too complex: {error}", param) from None


@contextlib.contextmanager
def _as_json(name: str, param: str) -> Iterator[None]:
    try:
        yield
    except InvalidValueError:
        raise
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidValueError(f"{name} is not valid JSON: {first_line(error)}", param) from None
