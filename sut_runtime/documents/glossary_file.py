"""A glossary as a TSV file, typed or saved from a spreadsheet."""

import csv
import functools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from babel import Locale

from sut_runtime.documents.glossary import MAX_TERMS, complaint_about
from sut_runtime.errors import InvalidValueError, TooLargeError
from sut_runtime.text.lines import EncodingError, read_lines

_SOURCE = re.compile(r"(?:source|term)(?: \w+)?")
_TARGET = re.compile(r"(?:target|translation)(?: \w+)?")
_CODE = re.compile(r"[a-z]{2}(?:[-_]\w{2,4})?")
_OPEN_CELL = re.compile(r'(?<![^\t])"(?:[^"]|"")*+\Z')
_MAX_CELL_LINES = 50
ENCODING_ADVICE = "save it as UTF-8, or in Excel as Unicode Text"


def read_glossary(path: str | Path) -> dict[str, str]:
    try:
        return parse_glossary(read_lines(path), str(path))
    except EncodingError as error:
        raise InvalidValueError(f"{error}; {ENCODING_ADVICE}", "glossary") from None


def parse_glossary(lines: Iterable[str], name: str) -> dict[str, str]:
    """A term, its translation, and any notes, unless a heading gives the columns another order."""
    terms: dict[str, str] = {}
    columns = None
    for number, cells in _rows(list(lines)):
        place = f"{name}, line {number}"
        if len(cells) < 2:
            raise InvalidValueError(
                f"{place}: no tab between a term and its translation; save it as TSV", "glossary"
            )
        if columns is None:
            heading = _headed_columns([cell.lower() for cell in cells], place)
            columns = heading or [0, 1]
            if heading:
                continue
        term, translation = (cells[at] if at < len(cells) else "" for at in columns)
        if complaint := complaint_about(term, translation):
            raise InvalidValueError(f"{place}: {complaint}", "glossary")
        if terms.setdefault(term, translation) != translation:
            raise InvalidValueError(f"{place}: {term!r} already has a translation", "glossary")
        if len(terms) > MAX_TERMS:
            raise TooLargeError(f"{name} has over {MAX_TERMS} terms, the limit", "glossary")
    if not terms:
        raise InvalidValueError(f"{name} holds no terms", "glossary")
    return terms


def _headed_columns(cells: list[str], place: str) -> list[int] | None:
    """The terms' column and their translations', if these cells are a heading."""
    sources, targets = (
        [at for at, cell in enumerate(cells) if pattern.fullmatch(cell)]
        for pattern in (_SOURCE, _TARGET)
    )
    if sources and targets:
        return [sources[0], targets[0]]
    names = [cell.partition(" (")[0] for cell in cells]  # as in "English (US)"
    languages = [at for at, name in enumerate(names) if name in _language_names()]
    if any(cell.startswith("en") and _CODE.fullmatch(cell) for cell in cells):
        languages = [at for at, cell in enumerate(cells) if cell != "id" and _CODE.fullmatch(cell)]
    if len(languages) > 2:
        message = f"{place}: the heading names {len(languages)} languages; keep two of the columns"
        raise InvalidValueError(message, "glossary")
    return languages if len({names[at] for at in languages}) == 2 else None


@functools.cache
def _language_names() -> set[str]:
    """In English."""
    return {name.lower() for code, name in Locale("en").languages.items() if len(code) == 2}


def _rows(lines: list[str]) -> Iterator[tuple[int, list[str]]]:
    """Each with its first line's number. A spreadsheet's quoted cell may run over several."""
    at = 0
    while at < len(lines):
        first, line, at = at, lines[at], at + 1
        if not line.strip() or (line.startswith("#") and "\t" not in line.rstrip()):
            continue
        ends = range(at, min(at + _MAX_CELL_LINES, len(lines))) if _OPEN_CELL.search(line) else ()
        last = next((end for end in ends if '"' in lines[end].replace('""', "")), None)
        if last is not None and (cells := _unquoted("\n".join(lines[first : last + 1]))):
            at = last + 1
        else:
            cells = _unquoted(line) or line.split("\t")
        yield first + 1, [cell.strip() for cell in cells]


def _unquoted(row: str) -> list[str] | None:
    """None unless its quotes are a spreadsheet's. Someone who types the file quotes nothing."""
    try:
        return next(csv.reader([row], "excel-tab", strict=True))
    except csv.Error:
        return None
