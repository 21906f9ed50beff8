"""Counts with an ordinal's ending, such as "#th" or "{{count}}st".

A model must read "27th" as one word to write "27e" or "al 27-lea". So the sample goes into the unit
as plain digits, and the placeholder takes the place of those digits in the translation.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from sut_runtime.formats.document import REFERENCE, Document, Markup

_REFERENCE_AND_ENDING = re.compile(rf"{REFERENCE.pattern}(?=((?:st|nd|rd|th)\b)?)")


class Ordinal(NamedTuple):
    digits: str
    placeholder: Markup


def as_digits(document: Document, text: str) -> tuple[str, dict[int, Ordinal]]:
    """Write a unit's ordinals in digits. Also return each of them, by the number of its line.

    A line is what lies between two pieces of markup that no sentence crosses, such as a branch.
    """
    ordinals, line = dict[int, Ordinal](), 0
    numbers = set(re.findall(r"\d+", REFERENCE.sub(" ", text)))

    def replaced(match: re.Match[str]) -> str:
        nonlocal line
        markup = document.markup[int(match[1])]
        line += markup.reads == "\n"
        is_ordinal = match[2] and markup.sample is not None
        if not is_ordinal or str(markup.sample) in numbers or line in ordinals:
            return match[0]
        ordinals[line] = Ordinal(str(markup.sample), markup)
        return ordinals[line].digits

    return _REFERENCE_AND_ENDING.sub(replaced, text), ordinals


def with_placeholders(
    pieces: Sequence[str | Markup], ordinals: dict[int, Ordinal]
) -> list[str | Markup] | None:
    """Put each ordinal's placeholder back into a translation. Return None if a number is lost."""
    left, line, restored = dict(ordinals), 0, list[str | Markup]()
    for piece in pieces:
        if isinstance(piece, Markup):
            line += piece.reads == "\n"
        elif line in left and (found := re.search(rf"(?<!\d){left[line].digits}(?!\d)", piece)):
            restored += (piece[: found.start()], left.pop(line).placeholder, piece[found.end() :])
            continue
        restored.append(piece)
    # A form whose sample is 1 takes no other number, so "premier" needs no placeholder. But a
    # printf format must use its arguments.
    for digits, placeholder in left.values():
        if digits != "1" or str(placeholder.written).startswith("%"):
            return None
    return restored
