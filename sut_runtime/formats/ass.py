"""ASS and SSA subtitles: the text field of each Dialogue line."""

import re

from sut_runtime.formats.cues import cue_text
from sut_runtime.formats.document import Document, UnitBuilder
from sut_runtime.formats.writer import Writer

_USUAL_FIELDS = 10
_LINE_BREAK = re.compile(r"((?<! ) *+\\[Nn] *+)(?![^{}]{0,500}+\})")
_MARKUP = re.compile(r"(\{[^{}]*+\})")
_DRAWING = re.compile(r"\\p[1-9]")  # what follows it is a shape's outline
_TIME = re.compile(r"\s*-?\d+:\d\d?:\d\d?[.:]\d+\s*")
_LOOK_ALIKES = str.maketrans("{}\\", "()∖")  # the format has no escapes


def parse(source: str) -> Document:
    document, section, sections, fields = Document(source), "", set(), _USUAL_FIELDS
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
                raise document.error(
                    start, f"a Dialogue line needs {fields} fields, with its times"
                )
            if not _DRAWING.search(text):
                end = start + len(line)
                unit = cue_text(document, text, _LINE_BREAK, _MARKUP, _add_text)
                document.replace(end - len(text), end, unit, _write)
    if sections.isdisjoint(("[events]", "[script info]")):
        raise document.error(0, "not ASS: there is no [Script Info] or [Events]")
    return document


def _add_text(builder: UnitBuilder, text: str) -> None:
    for index, part in enumerate(text.split("\\h")):
        if index:
            builder.stand_in("\\h", "\u00a0")
        builder.text(part)


def _write(writer: Writer, unit: int) -> str:
    return writer.joined(unit, lambda text: text.translate(_LOOK_ALIKES))
