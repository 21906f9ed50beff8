"""Finds the line ends that lie inside a sentence, in text that was wrapped at some width.

Lists, addresses and a program's strings also have one item to a line, and must stay so. Lines are
therefore joined only on strong evidence. That is weighed within a *run*: long lines that end no
sentence, and the line after them. Nothing outside a run matters, so a pipe is read run by run.
"""

import re
from collections.abc import Iterator, Sequence

import regex

from sut_runtime.segmentation.english import NEVER_LAST
from sut_runtime.segmentation.mapped import Mapped

_MAX_LINES = 40  # in one run
_WIDTHS = range(36, 133)  # at which people and programs wrap text
_MIN_WORDS = 6
_RAGGED = 0.75  # A line that was wrapped by hand may be only this share of the longest.
_SLACK = 3  # characters by which a program's width may exceed the longest line
_LINE = re.compile(r"([^\r\n]*+)(?:\r\n|\r|\n|\Z)")
_UNFINISHED = re.compile(r"(?:(?<![.?!…:])[\"'”’)]|[\w,;%}>`]| [-–—]|\b(?:Mr|Mr?s|Dr)\.) ?\Z")
_FINISHED = re.compile(r"[.?!…:][\"'”’»)]*+\s*+\Z")
_SENTENCE_START = regex.compile(r"(?:^\W*+(?:\w{1,3}[.)] )?|[.?!:][\"”’)]? ++\W?)\p{Lu}")
_FIRST_WORD = re.compile(r"(?![\da-z]{1,3}[.)] )[\"'“‘($£€]?([\w{%`])\S*")
_COLUMNS = re.compile(r"\t|   |\|")


def may_run_on(line: str) -> bool:
    """Whether the line is long and stops in mid-sentence, so that the next one may continue it."""
    if len(line.rstrip()) not in _WIDTHS or not _UNFINISHED.search(line, len(line) - 6):
        return False
    body = line[len(_margin(line)) :]
    return len(body.split()) >= _MIN_WORDS and body[0] != "#" and not _COLUMNS.search(body)


def wrapped_runs(lines: Sequence[str]) -> Iterator[tuple[range, list[int]]]:
    """Yield the line indices of each wrapped run, and those of its lines that end mid-sentence."""
    first = 0
    while first < len(lines):
        last = first
        while (
            last + 1 < min(len(lines), first + _MAX_LINES)
            and may_run_on(lines[last])
            and _may_continue(lines[last], lines[last + 1])
        ):
            last += 1
        if last > first and (joints := _joints(lines[first : last + 1])):
            yield range(first, last + 1), [first + index for index in joints]
        first = last + 1


def unwrapped(text: Mapped) -> Mapped:
    """Replace each line end inside a sentence, and the margin after it, with one space."""
    if "\n" not in text.text and "\r" not in text.text:
        return text
    lines = list(_LINE.finditer(text.text))
    edits = []
    runs = wrapped_runs([line[1] for line in lines])
    for index in (index for _, joints in runs for index in joints):
        line, following = lines[index], lines[index + 1]
        end = line.start() + len(line[1].rstrip())
        edits.append((end, following.start() + len(_margin(following[1])), " "))
    return text.edited(edits)


def is_cut_off(text: str) -> bool:
    """Whether the text ends in a word such as "the", so that its sentence must go on."""
    return text.rstrip().rpartition(" ")[2] in NEVER_LAST


def _joints(run: Sequence[str]) -> list[int]:
    """Return the indices of the lines whose sentence continues on the next line.

    A run is prose if a sentence begins in its first line and ends in its last. In prose, a line
    that starts in lower case continues the one before. If any does, so does a line that starts with
    a name, provided that the name had no room on the line before.
    """
    width = max(len(line.rstrip()) for line in run)
    is_prose = bool(_SENTENCE_START.search(run[0]) and _FINISHED.search(run[-1]))
    evident, full = [], []
    for index, line in enumerate(run[:-1]):
        word = _FIRST_WORD.match(run[index + 1], len(_margin(run[index + 1])))
        assert word is not None
        needed = len(line.rstrip()) + 1 + len(word[0])
        if needed >= _RAGGED * width and (is_cut_off(line) or (is_prose and word[1].islower())):
            evident.append(index)
        elif needed > width + _SLACK:
            full.append(index)
    return sorted(evident + full) if evident and is_prose else evident


def _may_continue(line: str, following: str) -> bool:
    margin = _margin(following)
    return (
        margin.count(">") == _margin(line).count(">")
        and len(following.rstrip()) < _WIDTHS.stop
        and _FIRST_WORD.match(following, len(margin)) is not None
        and not _COLUMNS.search(following.rstrip(), len(margin))
    )


def _margin(line: str) -> str:
    """Return the line's indent, with any quote marks of an email."""
    return line[: len(line) - len(line.lstrip(" \t>"))]
