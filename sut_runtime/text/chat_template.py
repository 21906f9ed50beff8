"""Renders a model's chat template. It is Jinja from a stranger, so it runs in a sandbox."""

import datetime
import functools
import json
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import CancelledError
from typing import Any, NoReturn

import jinja2
from jinja2.ext import Extension, loopcontrols
from jinja2.nodes import Node
from jinja2.parser import Parser
from jinja2.runtime import Context

from sut_runtime.budget import Allowance, WorkBudget
from sut_runtime.errors import InvalidValueError, TooLargeError, first_line
from sut_runtime.text.template_sandbox import METER, Meter, MeteredSandbox

# The unit is a character of the input. Each message counts for `_MESSAGE_SIZE` more than its text.
_ALLOWANCE = Allowance(points=100_000, points_per_unit=10, seconds=0.5, seconds_per_unit=1e-5)
_MESSAGE_SIZE = 100
_MAX_EXTRA_CHARACTERS = 1 << 20  # what a template may write beyond four times its input
# Templates test these for none, which is what `transformers` passes when a request has neither.
_ABSENT = {"tools": None, "documents": None}


class ChatTemplate:
    def __init__(self, source: str) -> None:
        self.source = source

    def render(self, messages: list[dict[str, Any]], variables: Mapping[str, object]) -> str:
        """Return the prompt. A failure goes to the caller, since templates raise to refuse one."""
        texts = (text for fields in (*messages, variables) for text in fields.values())
        size = sum(len(str(text)) for text in texts) + _MESSAGE_SIZE * len(messages)
        try:
            template = self._compiled
            budget = WorkBudget("the model's chat template", size, _ALLOWANCE, "messages")
            meter = Meter(budget, _MAX_EXTRA_CHARACTERS + 4 * size, messages)
            parts = template.generate({**_ABSENT, **variables, "messages": messages, METER: meter})
            text = "".join(meter.measured_items(parts))
            text.encode()
        except (TooLargeError, CancelledError):
            raise
        except jinja2.TemplateSyntaxError as error:
            cause = f"line {error.lineno}: {error.message}"
            message = f"the model's chat template is not valid Jinja: {cause}"
            raise InvalidValueError(message, "model") from None
        except Exception as error:  # A template can make Python raise nearly anything.
            message = f"the model's chat template failed on these messages: {first_line(error)}"
            raise InvalidValueError(message, "messages") from None
        return text

    @functools.cached_property
    def _compiled(self) -> jinja2.Template:
        """The template, compiled with the settings and helpers that `transformers` gives it."""
        environment = MeteredSandbox(
            {"tojson": _to_json},
            trim_blocks=True,
            lstrip_blocks=True,
            extensions=[loopcontrols, _Generation],
        )
        environment.globals["raise_exception"] = _refuse
        environment.globals["strftime_now"] = lambda form: datetime.datetime.now().strftime(form)
        return environment.metered_template(self.source)


def texts_in(value: object) -> Iterator[str]:
    """Yield every string in a template's input, however deep it lies. Keys count too."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for item in value.items() if isinstance(value, Mapping) else value:
            yield from texts_in(item)


def with_texts(value: Any, change: Callable[[str], str]) -> Any:
    """Return a copy of a template's input, with a change made to each of `texts_in` it."""
    if isinstance(value, Mapping):
        return dict(with_texts(item, change) for item in value.items())
    if isinstance(value, list | tuple):
        return [with_texts(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


class _Generation(Extension):
    """`{% generation %}` marks the assistant's words for training, and changes no text."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> list[Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


@jinja2.pass_context
def _to_json(context: Context, value: object, ensure_ascii: bool = False, **options: Any) -> str:
    """Write JSON without Jinja's HTML escapes. Measure it as it grows, since indents add up."""
    parts = json.JSONEncoder(ensure_ascii=ensure_ascii, **options).iterencode(value)
    return "".join(context[METER].measured_items(parts))


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)
