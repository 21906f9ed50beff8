"""What the formats' mergers share."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from sut_runtime.segmentation.mapped import Edit, spliced


class Merge(NamedTuple):
    text: str  # the catalogue to translate
    finish: Callable[[str], str] = str  # makes the merged file from the translation of `text`
    outdated: Sequence[str] = ()  # the messages that are kept, though their source has changed
    copies_translations: bool = False  # whether the source brings translations of its own
    language: str | None = None  # what an existing JSON catalogue says that it is in


def edited(text: str, edits: Iterable[Edit]) -> str:
    """Apply edits that do not overlap. Insertions at one place keep their order."""
    return spliced(text, sorted(edits, key=lambda edit: edit[:2]))


def space_before(text: str, offset: int) -> str:
    """Return the line break and indent before an offset, or just the spaces within a line."""
    start = offset
    while start and text[start - 1] in " \t":
        start -= 1
    for line_end in ("\r\n", "\n", "\r"):
        if text.endswith(line_end, 0, start):
            return line_end + text[start:offset]
    return text[start:offset]
