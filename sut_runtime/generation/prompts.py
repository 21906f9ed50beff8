"""From a prompt's text to what the decoder reads."""

from typing import Any

from sut_runtime.errors import PromptTooLongError
from sut_runtime.jobs.planner import within
from sut_runtime.registry.served import ServedModel
from sut_runtime.text.chat_tokenizer import ChatTokenizer
from sut_runtime.text.tokenizer import EncodedText, Encoding, text_of


def encode_prompt(model: ServedModel, prompt: str | EncodedText, name: str) -> Encoding:
    if isinstance(prompt, EncodedText):
        encoding = prompt.encoding
    else:
        encoding = model.tokenizer.encode(prompt, "target")
        if isinstance(model.tokenizer, ChatTokenizer):
            encoding = model.tokenizer.with_start(encoding)
    return within(encoding, model.spec.decoder.max_positions - 1, name, PromptTooLongError)


def prompt_fields(model: ServedModel, prompt: Encoding) -> dict[str, Any]:
    """The fields of a `Sequence`. A pretrained model's first input is the prompt's first token."""
    fields: dict[str, Any] = {"shares_cache": model.folder.family.shares_cache}
    if isinstance(model.tokenizer, ChatTokenizer) and prompt.ids:
        return fields | {"start_id": prompt.ids[0], "prompt_ids": prompt.ids[1:]}
    return fields | {"prompt_ids": prompt.ids}


def keeps_leading_space(model: ServedModel, prompt: str | EncodedText) -> bool:
    """Whether the output's first space is shown.

    It is not at the start of a text, nor after a prompt whose last space the tokenizer dropped.
    """
    text = text_of(prompt)
    return bool(text) and (isinstance(model.tokenizer, ChatTokenizer) or not text[-1].isspace())
