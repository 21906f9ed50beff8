"""The languages that a file says it is in, against those of the request."""

from sut_runtime.formats.writer import Writer
from sut_runtime.text.language_tags import parse_tag


def same_language(one: str, other: str) -> bool:
    """A region makes no difference. A script does."""
    first, second = parse_tag(one.partition("@")[0]), parse_tag(other)
    return (first.language, first.written_in) == (second.language, second.written_in)


def check_language(writer: Writer, offset: int, declared: str | None, used: str) -> None:
    if declared and not same_language(declared, used):
        message = f"the file names the language {declared[:20]!a}, and the translation used {used}"
        writer.warn("language_mismatch", offset, message)


def check_target(writer: Writer, offset: int, declared: str | None, has_translations: bool) -> None:
    """A template often names its source's language as its target, which means none."""
    if declared and (has_translations or not same_language(declared, writer.source_language)):
        check_language(writer, offset, declared, writer.target)
