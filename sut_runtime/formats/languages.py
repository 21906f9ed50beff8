"""Compares the languages that a file declares with those of the request."""

from typing import Literal

from sut_runtime.formats.document import Writer
from sut_runtime.text.language_tags import parse_tag

_RIGHT_TO_LEFT_SCRIPTS = ("Arab", "Aran", "Hebr", "Thaa", "Syrc", "Nkoo", "Adlm", "Rohg", "Mand")


def same_language(one: str, other: str) -> bool:
    """Compare two tags by language and script. A region makes no difference."""
    first, second = parse_tag(one.partition("@")[0]), parse_tag(other)
    return (first.language, first.written_in) == (second.language, second.written_in)


def is_right_to_left(language: str) -> bool:
    """The script decides, so Azerbaijani is right-to-left only when it is in Arabic letters."""
    return parse_tag(language).written_in in _RIGHT_TO_LEFT_SCRIPTS


def new_direction(source: str, target: str) -> Literal["ltr", "rtl"] | None:
    """Return the target's direction of writing, or None if it is the same as the source's."""
    if is_right_to_left(source) == is_right_to_left(target):
        return None
    return "rtl" if is_right_to_left(target) else "ltr"


def check_language(writer: Writer, offset: int, declared: str | None, used: str) -> None:
    if declared and not same_language(declared, used):
        message = f"the file names the language {declared[:20]!a}, and the translation used {used}"
        writer.warn("language_mismatch", offset, message)


def check_target(writer: Writer, offset: int, declared: str | None, has_translations: bool) -> None:
    """Warn of another target, unless the file is a template that names its source's language."""
    if declared and (has_translations or not same_language(declared, writer.source_language)):
        check_language(writer, offset, declared, writer.target)
