"""Reads a glossary from a CSV or TSV file, typed or saved from a spreadsheet.

The playground reads such files by the same rules, in glossary-lines.js. Its tests compare the two.
"""

import csv
import functools
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from babel import Locale

from sut_runtime.errors import InvalidValueError, TooLargeError
from sut_runtime.segmentation.glossary import MAX_TERMS, complaint_about
from sut_runtime.text.decoding import decode, read_lines

_SOURCE = re.compile(r"(?:source|term)(?:[ _]\w+)?")
_TARGET = re.compile(r"(?:target|translation)(?:[ _]\w+)?")
_CODE = re.compile(r"[a-z]{2}(?:[-_]\w{2,4})?")
_SEPARATORS = {"\t": "tab", ";": "semicolon", ",": "comma"}
_COMMENT = re.compile("#|sep=")  # Excel takes a first line such as "sep=;" for its separator.
_FIRST_ROWS = 20  # These show the separator, and may hold a title and a heading.
_MAX_CELL_LINES = 50
_MAX_LINES, _MAX_CHARACTERS = 200_000, 16_000_000
_ENCODING_ADVICE = 'Save it as UTF-8, which in Excel is "CSV UTF-8"'


class _Row(NamedTuple):
    number: int  # of its first line
    cells: list[str]
    follows_gap: bool  # whether an empty row or a comment is just above it

    @property
    def is_pair(self) -> bool:
        return sum(map(bool, self.cells)) > 1


def read_glossary(path: str | Path) -> dict[str, str]:
    """Return the terms of a CSV or TSV file, with their translations."""
    lines = itertools.islice(read_lines(path, _ENCODING_ADVICE), _MAX_LINES + 1)
    return _terms(list(lines), str(path))


def parse_glossary(content: bytes, name: str) -> dict[str, str]:
    """Return the terms of an uploaded file. Errors call it `name`."""
    try:
        text = decode(content, advice=_ENCODING_ADVICE)
    except InvalidValueError as error:
        raise InvalidValueError(f"{name}, {error}", "glossary") from None
    return _terms(re.split(r"\r\n?|\n", text, maxsplit=_MAX_LINES), name)


def _terms(lines: list[str], name: str) -> dict[str, str]:
    """A row has a term, its translation and any notes, unless a heading gives another order."""
    if len(lines) > _MAX_LINES or sum(map(len, lines)) > _MAX_CHARACTERS:
        message = f"{name} has over {_MAX_LINES} lines or {_MAX_CHARACTERS} characters, the limits"
        raise TooLargeError(message, "glossary")

    def refusal(row: _Row, cause: str) -> InvalidValueError:
        return InvalidValueError(f"{name}, line {row.number}: {cause}", "glossary")

    separator = _separator(lines, name)
    rows, columns = list(_rows(lines, separator)), [0, 1]
    heading = _heading(rows)
    if heading:
        at, columns = rows.index(heading), _headed_columns(heading.cells)
        if len(columns) > 2:
            raise refusal(
                heading, f"the heading names {len(columns)} languages; keep two of the columns"
            )
        above = rows[at - 1] if at and not heading.follows_gap else None
        if above and above.is_pair and not above.cells[0].startswith("#"):
            raise refusal(
                above,
                "this may be a term, but a heading follows; "
                "move it down, or leave an empty line below it if it is a title",
            )
        rows = [row for row in rows[at:] if row.cells != heading.cells]
    terms: dict[str, str] = {}
    for row in rows:
        title = "" if terms or heading or row.is_pair else "; if it is a title, start it with #"
        if len(row.cells) < 2:
            between = _SEPARATORS[separator] if terms else "tab, comma or semicolon"
            raise refusal(row, f"no {between} between a term and its translation{title}")
        # A spreadsheet's rows are all as long, so an extra cell comes from a typed comma.
        if separator != "\t" and any(row.cells[len((heading or rows[0]).cells) :]):
            raise refusal(
                row,
                "more cells than in the first row; "
                f"put double quotes around a cell that holds a {_SEPARATORS[separator]}",
            )
        term, translation = (row.cells[at] if at < len(row.cells) else "" for at in columns)
        if complaint := complaint_about(term, translation):
            raise refusal(row, complaint + title)
        if terms.setdefault(term, translation) != translation:
            raise refusal(row, f"{term!r} already has a translation")
        if len(terms) > MAX_TERMS:
            raise TooLargeError(f"{name} has over {MAX_TERMS} terms, the limit", "glossary")
    if not terms:
        raise InvalidValueError(f"{name} holds no terms", "glossary")
    return terms


def _separator(lines: list[str], name: str) -> str:
    """Return the separator that shows a heading, or else that splits the most rows.

    No term holds a tab, so tabs in most rows settle it. A tie of commas and semicolons is refused.
    """
    fits = {}
    for separator in _SEPARATORS:
        rows = list(itertools.islice(_rows(lines, separator), _FIRST_ROWS))
        split = sum(row.is_pair for row in rows)
        if separator == "\t" and split > len(rows) / 2:
            return separator
        fits[separator] = (_heading(rows) is not None, split)
    best = max(fits, key=fits.__getitem__)
    if best == ";" and fits[";"] == fits[","]:
        raise InvalidValueError(
            f"{name}: both commas and semicolons could separate its columns; "
            "add a heading, source,target or source;target",
            "glossary",
        )
    return best


def _heading(rows: list[_Row]) -> _Row | None:
    return next((row for row in rows[:_FIRST_ROWS] if _headed_columns(row.cells)), None)


def _headed_columns(cells: list[str]) -> list[int]:
    """If the cells are a heading, return the columns that it names, the source's first."""
    cells = [cell.lower() for cell in cells]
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
    return languages if len({names[at] for at in languages}) > 1 else []


@functools.cache
def _language_names() -> set[str]:
    return {name.lower() for code, name in Locale("en").languages.items() if len(code) == 2}


def _rows(lines: list[str], separator: str) -> Iterator[_Row]:
    """Yield the rows that are neither empty nor comments. A quoted cell may have several lines."""
    open_cell = re.compile(rf'(?<![^{separator}]) *+"(?:[^"]|"")*+\Z')
    at, follows_gap = 0, False
    while at < len(lines):
        first, line, at = at, lines[at], at + 1
        if not line.strip():
            follows_gap = True
            continue
        ends = range(at, min(at + _MAX_CELL_LINES, len(lines))) if open_cell.search(line) else ()
        last = next((end for end in ends if '"' in lines[end].replace('""', "")), None)
        if last is not None and (cells := _unquoted("\n".join(lines[first : last + 1]), separator)):
            at = last + 1
        else:
            cells = _unquoted(line, separator) or line.split(separator)
        cells = [cell.strip() for cell in cells]
        is_gap = not any(cells[1:]) and (not cells[0] or _COMMENT.match(cells[0]) is not None)
        if not is_gap:
            yield _Row(first + 1, cells, follows_gap)
        follows_gap = is_gap


def _unquoted(row: str, separator: str) -> list[str] | None:
    """Return the cells, or None if the quotes are not a spreadsheet's and so are part of a term."""
    try:
        return next(csv.reader([row], delimiter=separator, skipinitialspace=True, strict=True))
    except csv.Error:
        return None
