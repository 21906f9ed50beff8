"""From a conversation to the prompt that continues it."""

from collections.abc import Sequence
from typing import Any

from sut_runtime.errors import InvalidValueError
from sut_runtime.registry.routing import choose_language_model
from sut_runtime.registry.served import Served, ServedModel
from sut_runtime.schema.conversation import Conversation
from sut_runtime.text.call_format import BARE_CALL, CallFormat
from sut_runtime.text.chat_tokenizer import ChatTokenizer
from sut_runtime.text.tokenizer import EncodedText

Messages = list[dict[str, Any]]

# A model that never learnt tools would otherwise just repeat the call that it sees above.
_ASK_FOR_ANSWER = "Answer in words, using this result."


def has_template(model: Served) -> bool:
    tokenizer = model.members[-1].tokenizer
    return isinstance(tokenizer, ChatTokenizer) and tokenizer.template is not None


def choose_chat_model(models: Sequence[Served], name: str | None) -> ServedModel:
    """The model of that name, or else the first that has a chat template."""
    return choose_language_model(sorted(models, key=lambda model: not has_template(model)), name)


def chat_tokenizer(model: ServedModel) -> ChatTokenizer:
    tokenizer = model.tokenizer
    if not isinstance(tokenizer, ChatTokenizer) or tokenizer.template is None:
        raise InvalidValueError(
            f"model '{model.name}' has no chat template; give it a prompt instead, "
            "with /v1/completions, /v1/generate or sut generate",
            "model",
        )
    return tokenizer


def chat_prompt(model: ServedModel, conversation: Conversation) -> EncodedText:
    tokenizer = chat_tokenizer(model)
    messages, variables = conversation.plain_messages(), conversation.template_variables()
    if "tools" in variables or any("tool_calls" in m or m["role"] == "tool" for m in messages):
        if tokenizer.call_format is None:
            variables.pop("tools", None)
            if messages[-1]["role"] == "tool" and not conversation.forces_a_call:
                messages.append({"role": "user", "content": _ASK_FOR_ANSWER})
            messages = _results_from_the_user(_calls_as_content(messages, BARE_CALL))
        elif not tokenizer.call_format.template_writes_calls:
            messages = _calls_as_content(messages, tokenizer.call_format)
    return tokenizer.chat_prompt(messages, variables, continues=conversation.continue_final_message)


def _calls_as_content(messages: Messages, form: CallFormat) -> Messages:
    """Write earlier calls into their messages, for a template that would leave them out."""
    for message in messages:
        if calls := message.pop("tool_calls", None):
            message["content"] = "\n".join(filter(None, [message["content"], form.written(calls)]))
    return messages


def _results_from_the_user(messages: Messages) -> Messages:
    """Make tools' results the user's words, for a template that knows no role `tool`.

    Such a template may insist that the user and the assistant take turns, so a result shares one
    message with any results and words of the user that are next to it.
    """
    turns: list[Messages] = []
    for message in messages:
        neighbours = {turns[-1][-1]["role"], message["role"]} if turns else set()
        if neighbours in ({"tool"}, {"tool", "user"}):
            turns[-1].append(message)
        else:
            turns.append([message])
    return [
        {"role": "user", "content": "\n\n".join(map(_as_words, turn))}
        if any(message["role"] == "tool" for message in turn)
        else turn[0]
        for turn in turns
    ]


def _as_words(message: dict[str, Any]) -> str:
    source = f"The result of {message.get('name', 'the call')}: " * (message["role"] == "tool")
    return f"{source}{message['content']}"
