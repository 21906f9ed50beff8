"""From a conversation to the prompt that continues it."""

from collections.abc import Sequence

from sut_runtime.errors import InvalidValueError
from sut_runtime.registry.routing import choose_language_model
from sut_runtime.registry.served import Served, ServedModel
from sut_runtime.schema.conversation import Conversation
from sut_runtime.text.chat_tokenizer import ChatTokenizer
from sut_runtime.text.tokenizer import EncodedText


def has_template(model: Served) -> bool:
    tokenizer = model.members[-1].tokenizer
    return isinstance(tokenizer, ChatTokenizer) and tokenizer.template is not None


def choose_chat_model(models: Sequence[Served], name: str | None) -> ServedModel:
    """The model of that name, or else the first that has a chat template."""
    return choose_language_model(sorted(models, key=lambda model: not has_template(model)), name)


def chat_prompt(model: ServedModel, conversation: Conversation) -> EncodedText:
    tokenizer = model.tokenizer
    if not isinstance(tokenizer, ChatTokenizer) or tokenizer.template is None:
        raise InvalidValueError(
            f"model '{model.name}' has no chat template; give it a prompt instead, "
            "with /v1/completions, /v1/generate or sut generate",
            "model",
        )
    return tokenizer.chat_prompt(conversation.plain_messages(), conversation.template_variables())
