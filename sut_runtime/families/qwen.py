"""Qwen2 (and 2.5) and Qwen3, which each differ from Llama in their attention."""

import dataclasses

from sut_kernels import spec
from sut_runtime.families.base import Stored
from sut_runtime.families.llama import Config, Llama
from sut_runtime.records import option
from sut_runtime.text.call_format import CallFormat

_CALL_FORMAT = CallFormat(
    openers=("<tool_call>",),
    before="\n",
    between="\n</tool_call>\n<tool_call>\n",
    after="\n</tool_call>",
    tags=("<tool_call>", "</tool_call>", "<tool_response>", "</tool_response>"),
)


class Qwen2(Llama):
    """Queries, keys and values have a bias, and the output has none."""

    name = "qwen2"
    call_format = _CALL_FORMAT

    def attention(self) -> spec.Attention:
        return dataclasses.replace(super().attention(), bias=True)

    def stored(self, name: str) -> Stored:
        return Stored([]) if name.endswith(".output.bias") else super().stored(name)


class _Qwen3Config(Config):
    head_dim: int | None = option(128, ge=2, le=1024)


class Qwen3(Llama):
    name = "qwen3"
    config_type = _Qwen3Config
    call_format = _CALL_FORMAT

    def attention(self) -> spec.Attention:
        return dataclasses.replace(super().attention(), head_norm=True)
