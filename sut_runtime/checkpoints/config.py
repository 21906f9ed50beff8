"""A model folder's config.json."""

import json
from typing import Any, Literal

from pydantic import ConfigDict

from sut_kernels.shapes import ModelShape
from sut_runtime.errors import ModelError
from sut_runtime.records import Items, Record, build, option

FORMAT_VERSION = 1

Task = Literal["translate", "generate"]


class Direction(Record):
    source: str
    target: str


class ModelConfig(Record):
    model_config = ConfigDict(strict=False)  # or `shape`, a dataclass, could not be read

    format_version: int = option(FORMAT_VERSION, ge=1)
    architecture: Literal["sut"] = "sut"
    task: Task
    tokenizer: Literal["sentencepiece", "moses-bpe"]
    directions: Items[Direction] = ()
    halting_threshold: float = option(0.999, ge=0, le=1)
    segment_tokens: int | None = option(None, ge=1)  # longer sentences are split into clauses
    shape: ModelShape

    def model_post_init(self, _: Any) -> None:
        translates = self.task == "translate"
        if translates != (self.shape.encoder is not None):
            raise ValueError("a translator, and only a translator, has an encoder")
        if len(self.directions) != int(translates):
            raise ValueError("a translator has one direction, and a language model has none")
        if self.tokenizer == "moses-bpe" and not translates:
            raise ValueError("the moses-bpe tokenizer is for translators only")

    def to_json(self) -> bytes:
        return (json.dumps(self.model_dump(), indent=2) + "\n").encode()

    @classmethod
    def from_json(cls, content: bytes) -> "ModelConfig":
        data = json.loads(content)
        # The version comes first: a newer format may have fields that this release lacks.
        version = data.get("format_version") if isinstance(data, dict) else None
        if version is None:
            raise ModelError("it has no format_version, so this is not a sut-serve model")
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise ModelError(
                f"format_version {version} is newer than this release reads "
                f"({FORMAT_VERSION}); upgrade sut-serve"
            )
        return build(cls, data)
