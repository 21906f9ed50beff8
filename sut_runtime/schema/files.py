"""A request to translate one file, and its reply."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from typing_extensions import TypedDict

from sut_runtime.errors import InvalidValueError
from sut_runtime.formats.catalogue import FileFormat
from sut_runtime.formats.source_file import SourceFile
from sut_runtime.records import Record, build, option
from sut_runtime.schema.replies import FinishReason, Notice, Reply, Usage
from sut_runtime.schema.requests import TranslateRequest

# The reply is a file, which has no place for what these ask for.
NOT_FOR_FILES = ("text", "stream", "details", "trace", "top_logprobs", "segments", "n_best", "raw")


class FileOptions(Record):
    format: FileFormat | None = option(None, "Default: by the suffix of the file's name.")
    encoding: str | None = option(None, "Such as cp1252. Default: what the file says, or UTF-8.")


class FileSummary(TypedDict):
    model: str
    halting_threshold: float | None
    source: str
    target: str
    pivot: str | None
    finish_reason: FinishReason
    warnings: list[Notice]
    usage: Usage


class FileReply(FileSummary):
    name: str
    content: bytes


class FileRequest(NamedTuple):
    file: SourceFile
    request: TranslateRequest

    @classmethod
    def of(cls, content: bytes, name: str, fields: Mapping[str, Any]) -> "FileRequest":
        for field in NOT_FOR_FILES:
            if fields.get(field) and (field, fields[field]) != ("n_best", 1):
                raise InvalidValueError(f"{field} does not apply to a file", field)
        given = {
            field: value for field, value in fields.items() if field in FileOptions.model_fields
        }
        options = build(FileOptions, given)
        rest = {field: value for field, value in fields.items() if field not in given}
        request = build(TranslateRequest, {**rest, "text": ""})
        file = SourceFile(content, name, options.format, options.encoding)
        target = request.target or file.own_target(request.stated_source or "en")
        update = {"text": file.text, "format": file.text_format, "target": target}
        return cls(file, request.model_copy(update=update))

    def reply(self, reply: Reply) -> FileReply:
        (result,) = reply["results"]
        return {
            "name": self.file.translated_name(result["target"]),
            "content": self.file.packed(result["text"]),
            "model": reply["model"],
            "halting_threshold": reply["halting_threshold"],
            "source": result["source"],
            "target": result["target"],
            "pivot": result.get("pivot"),
            "finish_reason": result["finish_reason"],
            "warnings": result["warnings"],
            "usage": reply["usage"],
        }
