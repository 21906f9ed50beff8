"""Translates the text field of each Dialogue line in ASS and SSA subtitles."""

import re

from sut_runtime.formats.document import Document
from sut_runtime.formats.subtitles.cues import Cue, Syntax, add_cues, seconds
from sut_runtime.formats.unit_builder import UnitBuilder

_USUAL_FIELDS = 10
_LINE_BREAK = re.compile(r"((?<! ) *+\\[Nn] *+)(?![^{}]{0,500}+\})")
# From \p1 to \p0, the text is a shape's outline. That is all markup.
_DRAWING = r"\{(?=[^{}]*\\p[1-9])(?:(?!\\p0).)*+(?:[^{}]*+\})?"
_MARKUP = re.compile(rf"({_DRAWING}|\{{[^{{}}]*+\}})")
_TIME = re.compile(r"\s*-?\d+:\d\d?:\d\d?[.:]\d+\s*")
_LOOK_ALIKES = str.maketrans("{}\\", "()∖")  # The format has no escapes.


def parse(source: str) -> Document:
    document, section, sections, fields = Document(source), "", set(), _USUAL_FIELDS
    cues = []
    for start, line in document.lines():
        kind, _, rest = line.partition(":")
        kind = kind.strip().lower()
        if kind.startswith("[") and kind.endswith("]"):
            sections.add(section := kind)
        elif section == "[events]" and kind == "format":
            names = [name.strip().lower() for name in rest.split(",")]
            if names[-1] != "text":
                raise document.error(start, "the last field of the events' Format must be Text")
            fields = len(names)
        elif kind == "dialogue":
            *values, text = rest.split(",", fields - 1)
            if section != "[events]":
                raise document.error(start, "a Dialogue line must come after [Events]")
            if len(values) + 1 < fields or not any(map(_TIME.fullmatch, values)):
                cause = f"a Dialogue line needs {fields} fields, with its times"
                raise document.error(start, cause)
            times = [seconds(value) for value in values if _TIME.fullmatch(value)]
            speaker = ",".join(value for value in values if not _TIME.fullmatch(value))
            end = start + len(line)
            cues.append(Cue(end - len(text), end, times[0], times[-1], speaker))
    if sections.isdisjoint(("[events]", "[script info]")):
        raise document.error(0, "not ASS: there is no [Script Info] or [Events]")
    add_cues(document, cues, Syntax(_LINE_BREAK, _MARKUP, _escaped, _add_text))
    return document


def _add_text(builder: UnitBuilder, text: str) -> None:
    for index, part in enumerate(text.split("\\h")):
        if index:
            builder.stand_in("\\h", "\u00a0")
        builder.text(part)


def _escaped(text: str) -> str:
    return text.translate(_LOOK_ALIKES)
