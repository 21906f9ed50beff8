"""SubRip subtitles. The format has no escapes, so text that looks like its markup is altered."""

import re

from sut_runtime.formats.document import Document
from sut_runtime.formats.subtitles.cues import Cue, Syntax, add_cues, seconds

_TIME = r"\d{1,3}:\d\d?:\d\d?(?:[,.:]\d{1,3})?"
_TIMING = re.compile(rf"\s*({_TIME})\s*-->\s*({_TIME})(?:\s.*)?")
_NUMBER = re.compile(r"[\s\ufeff]*\d+\s*")
_LINE_BREAK = re.compile(r"((?<![ \t])[ \t]*+[\r\n]\s*+|\\N)")
_MARKUP = re.compile(r"(</?[A-Za-z][^<>]*+>|\{\\[^{}]*+\}|\{[A-Za-z]:[^{}]*+\})")
_LIKE_MARKUP = re.compile(
    r"<(?=[/A-Za-z]|$)|\{(?=\\|[A-Za-z]:|$)|(?<=--)>|^-?>|\\(?=N)"
    rf"|:(?=\d\d[,.]\d+\D{{1,9}}{_TIME})"  # To some players, any two times start a cue.
)
_LOOK_ALIKES = str.maketrans("<>{\\:", "‹›(∖∶")


def parse(source: str) -> Document:
    document = Document(source)
    lines = list(document.lines())
    timings, cues = {}, []  # the times in seconds, by the index of their line
    for index, (start, line) in enumerate(lines):
        follows_gap = index == 0 or not lines[index - 1][1].strip()
        if timing := _TIMING.fullmatch(line):
            timings[index] = [seconds(time) for time in timing.groups()]
        elif "-->" in line and any(map(str.isdigit, line)):
            raise document.error(start, "the times must look like 00:00:01,000 --> 00:00:03,000")
        elif _NUMBER.fullmatch(line) and (follows_gap or not timings):
            following = lines[index + 1][1] if index + 1 < len(lines) else ""
            if "-->" not in following:
                raise document.error(start, "a subtitle's number has no times on the next line")
        elif line.strip() and not timings:
            raise document.error(start, "not SRT: a subtitle starts with its number and its times")
    for first, last in zip(timings, [*timings, len(lines)][1:], strict=False):
        numbered = last < len(lines) and _NUMBER.fullmatch(lines[last - 1][1])
        if text := [row for row in lines[first + 1 : last - bool(numbered)] if row[1].strip()]:
            start, end = text[0][0], text[-1][0] + len(text[-1][1].rstrip())
            cues.append(Cue(start, end, timings[first][0], timings[first][1]))
    add_cues(document, cues, Syntax(_LINE_BREAK, _MARKUP, _escaped))
    return document


def _escaped(text: str) -> str:
    return _LIKE_MARKUP.sub(lambda match: match[0].translate(_LOOK_ALIKES), text)
