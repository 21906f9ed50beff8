"""WebVTT subtitles. Cues are found as the standard finds them, and every other block is copied."""

import html
import re

from sut_runtime.formats.document import Document
from sut_runtime.formats.subtitles.cues import Cue, Syntax, add_cues, seconds
from sut_runtime.formats.unit_builder import UnitBuilder
from sut_runtime.segmentation.protect import PLACEHOLDER

_SIGNATURE = re.compile(r"WEBVTT(?:[ \t].*)?")
_TIME = r"(?:\d+:)?[0-5]\d:[0-5]\d\.\d{3}(?!\d)"
_TIMING = re.compile(rf"[ \t\f]*({_TIME})[ \t\f]*-->[ \t\f]*({_TIME})", re.ASCII)
_LINE_BREAK = re.compile(r"((?<![ \t])[ \t]*+[\r\n]\s*+)")
_MARKUP = re.compile(r"(<[^<>]*+>|\{\\[^{}]*+\})")
_ENTITY = re.compile(r"(&#?\w{1,31};)")


def parse(source: str) -> Document:
    document = Document(source)
    lines, cues = list(document.lines()), []
    if not _SIGNATURE.fullmatch(lines[0][1]):
        raise document.error(0, "not WebVTT: the first line must be WEBVTT")
    for index, (start, line) in enumerate(lines[1:], start=1):
        if timing := _TIMING.match(line):
            last = index
            while last + 1 < len(lines) and (text := lines[last + 1][1]) and "-->" not in text:
                last += 1
            if last > index:
                end = lines[last][0] + len(lines[last][1].rstrip())
                cues.append(Cue(lines[index + 1][0], end, seconds(timing[1]), seconds(timing[2])))
            elif _has_stray_text(lines, index + 1):
                _warn(document, start, "an empty line parts a cue's times from its text")
        elif "-->" in line:
            _warn(document, start, "a cue's times are not valid")
    add_cues(document, cues, Syntax(_LINE_BREAK, _MARKUP, _escaped, _add_text))
    return document


def _warn(document: Document, offset: int, cause: str) -> None:
    message = f"{cause}, so it is untranslated ({document.place(offset)})"
    document.warnings.setdefault("untranslated", message)


def _has_stray_text(lines: list[tuple[int, str]], at: int) -> bool:
    """Whether the next block is neither a cue nor a note, as when line ends were doubled."""
    while at < len(lines) and not lines[at][1].strip():
        at += 1
    block = "\n".join(line for _, line in lines[at : at + 2])
    return bool(block) and "-->" not in block and not block.startswith("NOTE")


def _add_text(builder: UnitBuilder, text: str) -> None:
    for index, part in enumerate(_ENTITY.split(text)):
        if index % 2:
            meant = html.unescape(part)
            builder.stand_in(part, meant if len(meant) == 1 and meant != " " else PLACEHOLDER)
        else:
            builder.text(part)


def _escaped(text: str) -> str:
    """Escape text as HTML, and also break the codes of ASS, which some players obey."""
    return html.escape(text, quote=False).replace("{\\", "&#123;\\")
