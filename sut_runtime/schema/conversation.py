"""The messages of a chat, as OpenAI's API has them."""

import itertools
import operator
from collections import defaultdict, deque
from typing import Any

from sut_runtime.errors import InvalidValueError
from sut_runtime.records import Items, Record, build, option
from sut_runtime.schema.tools import EarlierCall, Tool, callable_tools, check_tools

_ROLES = ("system", "developer", "user", "assistant", "tool")
_UNSUPPORTED_FIELDS = ("function_call", "audio", "refusal")
_RESERVED_VARIABLES = ("messages", "add_generation_prompt", "tools")


class Message(Record):
    role: str = option(description="system, developer, user, assistant or tool.")
    content: Any = option(None, 'A string, or a list of {"type": "text", "text": …}.')
    name: str | None = option(None, "For templates that show it.")
    tool_calls: Items[EarlierCall] = option((), "The calls that the assistant made.")
    tool_call_id: str | None = option(None, "The call whose result a tool's message holds.")
    # Clients send a reply back as it came, with all of its fields.
    function_call: Any = option(None, "Refused unless empty, as are the next two.")
    audio: Any = None
    refusal: Any = None
    reasoning_content: Any = option(None, "Ignored, as are the fields after it.")
    reasoning: Any = None
    thinking_blocks: Any = None
    annotations: Any = None
    parsed: Any = None
    provider_specific_fields: Any = None
    cache_control: Any = None


class Conversation(Record):
    messages: Items[Message]
    tools: Items[Tool] = option((), "The functions that the model may call.")
    tool_choice: Any = option(
        "auto", 'auto, none, required, or {"type": "function", "function": {"name": …}}.'
    )
    parallel_tool_calls: bool = option(True, "Allow several calls in one reply.")
    add_generation_prompt: bool | None = option(
        None, "End the prompt with the start of a reply. Default: unless a message is continued."
    )
    continue_final_message: bool = option(False, "Write the rest of the last message.")
    chat_template_kwargs: dict[str, Any] = option(
        {}, "Strings, numbers and booleans for the template, such as enable_thinking."
    )

    def model_post_init(self, _: Any) -> None:
        if not self.messages:
            raise InvalidValueError("messages is empty", "messages")
        if self.tool_choice != "none":
            check_tools(self.tools)
            callable_tools(self.tools, self.tool_choice)
        if self.continue_final_message:
            self._check_continuing()
        for key, value in self.chat_template_kwargs.items():
            if key in _RESERVED_VARIABLES or not isinstance(value, str | int | float | None):
                raise InvalidValueError(
                    f"chat_template_kwargs cannot set {key[:80]!a} to that; it takes strings, "
                    f"numbers and booleans, and not {', '.join(_RESERVED_VARIABLES)}",
                    "chat_template_kwargs",
                )

    def _check_continuing(self) -> None:
        param, last = "continue_final_message", self.messages[-1]
        if self.add_generation_prompt:
            raise InvalidValueError(f"{param} and add_generation_prompt cannot both be true", param)
        if last.tool_calls or last.role == "tool":
            raise InvalidValueError(f"{param} cannot continue a call or its result", param)

    @property
    def forces_a_call(self) -> bool:
        return self.tool_choice not in ("auto", "none")

    def plain_messages(self) -> list[dict[str, Any]]:
        """Return the messages as a template takes them. A result is named after its function."""
        given = [_plain(message, f"messages[{at}]") for at, message in enumerate(self.messages)]
        plain, calls = list[dict[str, Any]](), list[dict[str, Any]]()
        for role, run in itertools.groupby(given, operator.itemgetter("role")):
            turn = [*run]
            plain += _in_order_of_calls(turn, calls, len(plain)) if role == "tool" else turn
            calls = [call for message in turn for call in message.get("tool_calls", ())]
        return plain

    def template_variables(self) -> dict[str, Any]:
        """Tools are left out if none of them may be called."""
        adds_prompt = self.add_generation_prompt is not False and not self.continue_final_message
        variables = self.chat_template_kwargs | {"add_generation_prompt": adds_prompt}
        if self.tools and self.tool_choice != "none":
            variables["tools"] = [tool.plain() for tool in self.tools]
        return variables


def _in_order_of_calls(
    results: list[dict[str, Any]], calls: list[dict[str, Any]], first: int
) -> list[dict[str, Any]]:
    """Few templates show ids, so a model pairs calls and results by their order alone.

    `first` is the index of the first result among the messages. Results with no ids stay put.
    """
    if not any(result.get("tool_call_id") for result in results):
        return results
    waiting = defaultdict[str | None, deque[int]](deque)  # Some clients give calls the same id.
    for place, call in enumerate(calls):
        waiting[call["id"]].append(place)
    placed = {}
    for at, result in enumerate(results, first):
        if not (places := waiting[result.get("tool_call_id")]):
            cause = "is not the id of an unanswered call just before it"
            raise InvalidValueError(f"messages[{at}].tool_call_id {cause}", "messages")
        place = places.popleft()
        placed[place] = {"name": calls[place]["function"]["name"]} | result
    for place, call in enumerate(calls):
        if place not in placed:
            cause = f"have none for the call {call['id'][:80]!a}"
            raise InvalidValueError(f"the results from messages[{first}] on {cause}", "messages")
    return [placed[place] for place in range(len(calls))]


def _plain(message: Message, name: str) -> dict[str, Any]:
    if message.role not in _ROLES:
        raise InvalidValueError(
            f"{name}.role must be {', '.join(_ROLES)}, not {message.role[:40]!r}", "messages"
        )
    for field, role in (("tool_calls", "assistant"), ("tool_call_id", "tool")):
        if getattr(message, field) and message.role != role:
            raise InvalidValueError(f"{name}.{field} goes with the role {role}", "messages")
    for field in _UNSUPPORTED_FIELDS:
        if getattr(message, field):
            raise InvalidValueError(f"{name}.{field} is not supported", "messages")
    content = "" if message.tool_calls and message.content is None else message.content
    if isinstance(content, list):
        content = "\n".join(_text(p, f"{name}.content[{at}]") for at, p in enumerate(content))
    if not isinstance(content, str):
        raise InvalidValueError(f"{name}.content must be a string or a list of parts", "messages")
    calls = [call.plain(f"{name}.tool_calls[{at}]") for at, call in enumerate(message.tool_calls)]
    fields = {
        "role": "system" if message.role == "developer" else message.role,
        "content": content,
        "name": message.name,
        "tool_calls": calls or None,
        "tool_call_id": message.tool_call_id,
    }
    return {key: value for key, value in fields.items() if value is not None}


class _TextPart(Record):
    type: str
    text: str
    # Ignored. They mark where a provider should cache, and here every prefix is reused.
    cache_control: Any = None
    prompt_cache_breakpoint: Any = None


def _text(part: object, name: str) -> str:
    kind = part.get("type") if isinstance(part, dict) else None
    if isinstance(kind, str) and kind != "text":
        raise InvalidValueError(
            f"{name} has the type {kind[:40]!a}, which is not supported; only text is", "messages"
        )
    try:
        return build(_TextPart, part).text
    except InvalidValueError as error:
        raise InvalidValueError(f"{name}: {error}", "messages") from None
