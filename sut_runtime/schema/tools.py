"""The tools that a chat offers and the calls that it has made, as OpenAI's API has them."""

import re
from collections.abc import Sequence
from typing import Any, Literal

from pydantic_core import from_json

from sut_runtime.errors import InvalidValueError
from sut_runtime.records import Record, option

MAX_TOOLS = 128
_NAME = re.compile(r"[\w.:/-]{1,128}", re.ASCII)  # Templates write a name with no escapes.


class Function(Record):
    name: str
    description: str | None = None
    parameters: dict[str, Any] | None = option(None, "The arguments' JSON Schema. Default: none.")
    strict: bool | None = option(None, "Ignored. Arguments are always held to the schema.")


class Tool(Record):
    type: Literal["function"]
    function: Function
    cache_control: Any = option(None, "Ignored.")

    def plain(self) -> dict[str, Any]:
        """Return it as a template takes it."""
        fields = {name: value for name, value in self.function if value is not None}
        fields.pop("strict", None)
        return {"type": "function", "function": fields}


class CalledFunction(Record):
    name: str
    arguments: Any = option("", "A JSON object, as a string or as itself.")
    parsed_arguments: Any = option(None, "Ignored.")


class EarlierCall(Record):
    id: str = ""
    type: Literal["function"] = "function"
    function: CalledFunction
    index: Any = option(None, "Ignored. A client that gathers a stream keeps it.")

    def plain(self, name: str) -> dict[str, Any]:
        """Return it as a template takes it, with its arguments as an object."""
        arguments, cause = self.function.arguments, ""
        if isinstance(arguments, str):
            try:
                arguments = from_json(arguments or "{}", allow_inf_nan=False)
            except ValueError as error:
                cause = f": {error}"
        if not isinstance(arguments, dict):
            message = f"{name}.function.arguments is not a JSON object{cause}"
            raise InvalidValueError(message, "messages")
        function = {"name": self.function.name, "arguments": arguments}
        return {"id": self.id, "type": "function", "function": function}


def check_tools(tools: Sequence[Tool]) -> None:
    if len(tools) > MAX_TOOLS:
        raise InvalidValueError(f"tools has {len(tools)} items; the limit is {MAX_TOOLS}", "tools")
    names = [tool.function.name for tool in tools]
    for at, name in enumerate(names):
        if not _NAME.fullmatch(name):
            raise InvalidValueError(
                f"tools[{at}].function.name must be 1 to 128 ASCII letters, digits and _-.:/, "
                f"not {name[:140]!a}",
                "tools",
            )
        if name in names[:at]:
            raise InvalidValueError(f"tools has two functions named '{name}'", "tools")


def callable_tools(tools: Sequence[Tool], choice: object) -> dict[int, Function]:
    """Return the functions that a `tool_choice` lets the model call, by their index in `tools`."""
    functions = {at: tool.function for at, tool in enumerate(tools)}
    match choice:
        case "none":
            return {}
        case "auto":
            return functions
        case "required":
            cause = "tool_choice is 'required', but there are no tools"
        case {"type": "function", "function": {"name": str(name)}}:
            functions = {at: each for at, each in functions.items() if each.name == name}
            cause = f"tool_choice names {name[:140]!a}, which is not in tools"
        case _:
            raise InvalidValueError(
                "tool_choice must be 'auto', 'none', 'required' or "
                '{"type": "function", "function": {"name": …}}',
                "tool_choice",
            )
    if not functions:
        raise InvalidValueError(cause, "tool_choice")
    return functions
