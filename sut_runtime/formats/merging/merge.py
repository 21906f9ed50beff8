"""What the formats' mergers share."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple


class Merge(NamedTuple):
    text: str  # the catalogue to translate
    finish: Callable[[str], str] = str  # makes the merged file from the translation of `text`
    outdated: Sequence[str] = ()  # the messages that are kept, though their source has changed
    copies_translations: bool = False  # whether the source brings translations of its own
    language: str | None = None  # of an existing catalogue whose format has no target language


class Edit(NamedTuple):
    start: int
    end: int
    text: str


def edited(text: str, edits: Iterable[Edit]) -> str:
    """Apply edits that do not overlap. Insertions at one place keep their order."""
    parts, done = [], 0
    for edit in sorted(edits, key=lambda edit: (edit.start, edit.end)):
        parts += [text[done : edit.start], edit.text]
        done = edit.end
    return "".join(parts) + text[done:]


def space_before(text: str, offset: int) -> str:
    """The line break and indentation before an offset, or the spaces if it is within a line."""
    start = offset
    while start and text[start - 1] in " \t":
        start -= 1
    for line_end in ("\r\n", "\n", "\r"):
        if text.endswith(line_end, 0, start):
            return line_end + text[start:offset]
    return text[start:offset]
