"""The messages of a chat, as OpenAI's API has them."""

from typing import Any

from sut_runtime.errors import InvalidValueError
from sut_runtime.records import Items, Record, build, option

_ROLES = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant"}
_UNSUPPORTED_FIELDS = ("tool_calls", "tool_call_id", "function_call", "audio", "refusal")
_RESERVED_VARIABLES = ("messages", "add_generation_prompt", "tools")


class Message(Record):
    role: str = option(description="system, developer, user or assistant.")
    content: Any = option(None, 'A string, or a list of {"type": "text", "text": …}.')
    name: str | None = option(None, "For templates that show it.")
    # Clients send a reply back as it came, with all of its fields.
    tool_calls: Any = option(None, "Refused unless empty, as are the next four.")
    tool_call_id: Any = None
    function_call: Any = None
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
    add_generation_prompt: bool = option(True, "End the prompt with the start of a reply.")
    chat_template_kwargs: dict[str, Any] = option(
        {}, "Strings, numbers and booleans for the template, such as enable_thinking."
    )

    def model_post_init(self, _: Any) -> None:
        if not self.messages:
            raise InvalidValueError("messages is empty", "messages")
        for key, value in self.chat_template_kwargs.items():
            if key in _RESERVED_VARIABLES or not isinstance(value, str | int | float | None):
                raise InvalidValueError(
                    f"chat_template_kwargs cannot set {key[:80]!a} to that; it takes strings, "
                    f"numbers and booleans, and not {', '.join(_RESERVED_VARIABLES)}",
                    "chat_template_kwargs",
                )

    def plain_messages(self) -> list[dict[str, str]]:
        """As a template takes them."""
        return [_plain(message, f"messages[{at}]") for at, message in enumerate(self.messages)]

    def template_variables(self) -> dict[str, Any]:
        return self.chat_template_kwargs | {"add_generation_prompt": self.add_generation_prompt}


def _plain(message: Message, name: str) -> dict[str, str]:
    if message.role not in _ROLES:
        tools = "; tools are not supported" if message.role in ("tool", "function") else ""
        raise InvalidValueError(
            f"{name}.role must be {', '.join(_ROLES)}, not {message.role[:40]!r}{tools}", "messages"
        )
    for field in _UNSUPPORTED_FIELDS:
        if getattr(message, field):
            raise InvalidValueError(f"{name}.{field} is not supported", "messages")
    content = message.content
    if isinstance(content, list):
        content = "\n".join(_text(p, f"{name}.content[{at}]") for at, p in enumerate(content))
    if not isinstance(content, str):
        raise InvalidValueError(f"{name}.content must be a string or a list of parts", "messages")
    fields = {"role": _ROLES[message.role], "content": content}
    return fields if message.name is None else fields | {"name": message.name}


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
