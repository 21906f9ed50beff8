"""The text of one subtitle, in any of the formats."""

import re
from collections.abc import Callable

from sut_runtime.formats.document import Document, UnitBuilder

# A line that is another speaker's, a song's or a sound's does not continue the one before it.
_STARTS_ANEW = re.compile(r"\s*(?:[-–—♪♫#\[(]|>>|&gt;&gt;|[A-Z][A-Z .]{1,30}:)")
_ENDS_HERE = re.compile(r"[♪♫\])]\s*$")
_ANGLE_TAG = re.compile(r"<(/?)([A-Za-z]+)")
_SWITCH = re.compile(r"\{\\([bius])([01])\}")


def cue_text(
    document: Document,
    cue: str,
    line_break: re.Pattern[str],
    markup: re.Pattern[str],
    add_text: Callable[[UnitBuilder, str], None] = UnitBuilder.text,
) -> str:
    """As a unit, in which a sentence runs on over a line break. Each pattern is one group."""
    builder, parts = UnitBuilder(document), line_break.split(cue)
    visible = [markup.sub("", part) for part in parts]
    for index, part in enumerate(parts):
        if index % 2 == 0:
            for at, piece in enumerate(markup.split(part)):
                _add_markup(builder, piece) if at % 2 else add_text(builder, piece)
            continue
        before, after = visible[index - 1], visible[index + 1]
        new_voice = parts[index + 1].startswith("<v")
        if new_voice or _STARTS_ANEW.match(after) or _ENDS_HERE.search(before[-8:]):
            builder.line_break(part)
        elif before.strip() and after.strip():
            builder.stand_in(part, " ")
        else:
            builder.line_break(part)
    return builder.build()


def _add_markup(builder: UnitBuilder, markup: str) -> None:
    if tag := _ANGLE_TAG.match(markup):
        (builder.close if tag[1] else builder.open)(tag[2].lower(), markup)
    elif switch := _SWITCH.fullmatch(markup):
        (builder.open if switch[2] == "1" else builder.close)(switch[1], markup)
    else:
        builder.lone(markup)
