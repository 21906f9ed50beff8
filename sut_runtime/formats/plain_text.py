"""Plain text. It is translated where it stands, unless it holds an ICU message."""

import bisect
import itertools
import re

import regex

from sut_runtime.formats.document import Document, Languages, Writer
from sut_runtime.formats.messages import icu
from sut_runtime.formats.messages import message as messages
from sut_runtime.formats.translatable import Translatable
from sut_runtime.segmentation.flow import Flow
from sut_runtime.segmentation.mapped import Mapped
from sut_runtime.segmentation.protect import CODE_ELEMENT
from sut_runtime.segmentation.reader import Source
from sut_runtime.segmentation.wrapping import wrapped_runs

_FENCE = re.compile(r"\s*+(`{3,}+|~{3}(?!~))[^`~]*")


class PlainText(Translatable):
    streams_words = True

    def __init__(self, text: str) -> None:
        self.text = text

    def source(self) -> Source:
        return Source(
            self.text, [Flow(Mapped.of(self.text), [])], plain=True, lines_are_strings=True
        )


def parse(source: str, languages: Languages | None = None) -> PlainText | Document:
    return parse_message(source, languages) if icu.SELECTOR.search(source) else PlainText(source)


def parse_message(source: str, languages: Languages | None) -> Document:
    document = Document(source, plain=True, escapes=messages.ESCAPES, languages=languages)
    document.budget.spend_on_text(len(source))
    if not icu.is_well_formed(document, source):  # then it is prose that only looks like a message
        document.replace(0, len(source), source, lambda writer, unit: writer.joined(unit))
        return document
    message = messages.Message(document, source, key_signs="")
    document.replace(0, len(source), message.text, message.translation)
    return document


def parse_units(source: str, languages: Languages | None) -> Document:
    """Parse a file in which each line is a text of its own, unless it is tied to the next."""
    document, fences = Document(source, plain=True, languages=languages), CodeFences()
    for is_code, group in itertools.groupby(document.lines(), lambda line: fences.holds(line[1])):
        starts, lines = zip(*group, strict=True)
        for run in [] if is_code else tied_lines(list(lines)):
            start, end = starts[run.start], starts[run][-1] + len(lines[run][-1])
            text = source[start:end]
            if icu.SELECTOR.search(text) and icu.is_well_formed(document, text):
                message = messages.Message(document, text, key_signs="")
                document.replace(start, end, message.text, message.translation)
            else:
                document.replace(start, end, text, Writer.joined)
    if fences.warning:
        document.warnings["untranslated"] = fences.warning
    return document


def tied_lines(lines: list[str]) -> list[slice]:
    """Each line is a text of its own, unless a wrapped sentence or a script ties it to the next."""
    tied = {index for run, _ in wrapped_runs(lines) for index in run[:-1]}
    starts = list(itertools.accumulate((len(line) + 1 for line in lines), initial=0))
    for match in regex.finditer(CODE_ELEMENT, "\n".join(lines)):
        tied.update(range(*(bisect.bisect_right(starts, at) - 1 for at in match.span())))
    ends = [index + 1 for index in range(len(lines)) if index not in tied]
    return list(itertools.starmap(slice, itertools.pairwise([0, *ends])))


class CodeFences:
    """Follows Markdown's code fences through the lines of a plain text."""

    def __init__(self) -> None:
        self._opening = ""  # the marks that opened the present block

    def holds(self, line: str) -> bool:
        """Take the next line, and say whether it is a fence or lies between two."""
        if not (found := _FENCE.fullmatch(line)):
            return bool(self._opening)
        if not self._opening:
            self._opening = found[1]
        elif found[1].startswith(self._opening):
            self._opening = ""
        return True

    @property
    def warning(self) -> str:
        cause = "fence never closes, so the lines after it are untranslated"
        return f"a {self._opening} {cause}" if self._opening else ""
