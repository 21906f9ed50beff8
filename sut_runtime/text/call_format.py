"""How a family of models writes its calls of tools."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sut_runtime.errors import InvalidValueError
from sut_runtime.text.chat_template import ChatTemplate

CALL_START = '{"name":'

_PROBE_CALL = {"type": "function", "function": {"name": "probe", "arguments": {"a": 1}}}
_PROBE_DESCRIPTION = "Shows whether a template lists its tools."
_PROBE_TOOL = {"name": "probe", "description": _PROBE_DESCRIPTION, "parameters": {}}


@dataclass(frozen=True, kw_only=True)
class CallFormat:
    """A reply ends with an opener, `before`, its calls joined by `between`, and `after`.

    Each call is a JSON object with the tool's name and then its arguments. The defaults describe
    a single call with nothing around it.
    """

    # Any of these begins the calls. Each is a special token or plain text. If one is empty, a call
    # is known only by `CALL_START`, and so it counts only at the start of a reply.
    openers: tuple[str, ...] = ("",)
    before: str = ""
    between: str | None = None  # None if a reply holds only one call
    after: str = ""
    arguments_key: str = "arguments"
    # Tokens that mark calls and results, and that the tokenizer does not list as special.
    tags: tuple[str, ...] = ()
    template_writes_calls: bool = True  # If not, an earlier call is put in its message's content.

    def head(self, name: str) -> str:
        """Return a call's text up to its arguments."""
        return f'{CALL_START} {json.dumps(name)}, "{self.arguments_key}": '

    def written(self, calls: Sequence[Mapping[str, Any]]) -> str:
        """Return a message's `tool_calls` as the model would have written them."""
        functions = (call["function"] for call in calls)
        texts = (
            self.head(function["name"]) + json.dumps(function["arguments"], ensure_ascii=False)
            for function in functions
        )
        joined = (self.between or "\n").join(text + "}" for text in texts)
        return self.openers[0] + self.before + joined + self.after

    def fits(self, template: ChatTemplate, named_tokens: Mapping[str, str]) -> bool:
        """Whether the template shows a model its tools, and expects calls in this format.

        The family alone does not say so. SmolLM2 is a Llama whose template has no tools, and a
        fine-tuned model may have a format of its own.
        """
        messages: list[dict[str, Any]] = [
            {"role": "user", "content": "?"},
            {"role": "assistant", "content": "", "tool_calls": [_PROBE_CALL]},
        ]
        tools = [{"type": "function", "function": _PROBE_TOOL}]
        try:
            prompt = template.render(messages, {**named_tokens, "tools": tools})
        except InvalidValueError:
            return False
        signs = [self.written([_PROBE_CALL])] if self.template_writes_calls else self.openers
        return _PROBE_DESCRIPTION in prompt and any(sign in prompt for sign in signs)


BARE_CALL = CallFormat()  # for a model whose template has no tools
