"""A model's chat template: Jinja from its repository, and so run in a sandbox."""

import datetime
import functools
import json
from collections.abc import Mapping
from typing import Any, NoReturn

import jinja2
from jinja2.ext import Extension, loopcontrols
from jinja2.nodes import Node
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from sut_runtime.errors import InvalidValueError, first_line

_MAX_OWN_CHARACTERS = 1 << 20  # that a template may write, beyond four times the messages'


class ChatTemplate:
    def __init__(self, source: str) -> None:
        self.source = source

    def render(self, messages: list[dict[str, str]], variables: Mapping[str, object]) -> str:
        """Any failure is the request's to hear of: templates raise to refuse a conversation."""
        room = _MAX_OWN_CHARACTERS + 4 * sum(len(m["content"]) for m in messages)
        parts = []
        try:
            for part in self._compiled.generate({**variables, "messages": messages}):
                parts.append(part)
                if (room := room - len(part)) < 0:
                    _refuse("it writes too much text")
            text = "".join(parts)
            text.encode()
        except jinja2.TemplateSyntaxError as error:
            cause = f"line {error.lineno}: {error.message}"
            message = f"the model's chat template is not valid Jinja: {cause}"
            raise InvalidValueError(message, "model") from None
        except Exception as error:  # a template can make Python raise nearly anything
            message = f"the model's chat template failed on these messages: {first_line(error)}"
            raise InvalidValueError(message, "messages") from None
        return text

    @functools.cached_property
    def _compiled(self) -> jinja2.Template:
        """With the settings and helpers that templates are written for."""
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols, _Generation]
        )
        environment.filters["tojson"] = _to_json
        environment.globals["raise_exception"] = _refuse
        environment.globals["strftime_now"] = lambda form: datetime.datetime.now().strftime(form)
        return environment.from_string(self.source)


class _Generation(Extension):
    """`{% generation %}` marks the assistant's words for training, and changes no text."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> list[Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _to_json(value: object, ensure_ascii: bool = False, **options: Any) -> str:
    """Jinja's own escapes HTML."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)
