"""Tab-separated files, as corpora and spreadsheets write them.

In a corpus a quote is text. A spreadsheet puts a cell that holds a quote in quotes, and doubles
those inside it. One line cannot tell the two apart, so the choice is made for the whole file.
"""

import csv
import logging
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from sut_runtime.errors import SutError
from sut_runtime.text.decoding import read_lines

logger = logging.getLogger(__name__)

_QUOTED_CELL = re.compile(r'(?<![^\t\n])"([^"]*(?:""[^"]*)*)"(?![^\t\n])')
_BREAKS = re.compile(r"[\t\n]+")


class Row(NamedTuple):
    line_number: int  # of its first line, since a spreadsheet's cell may have several
    cells: list[str]


def read_rows(path: str | Path, *, literal_quotes: bool = False) -> Iterator[Row]:
    """The rows that are not blank. With `literal_quotes`, no file is taken for a spreadsheet's."""
    lines = list(read_lines(path))
    if not literal_quotes and _is_from_spreadsheet(lines):
        logger.info("%s is quoted as a spreadsheet does it, so its cells are unquoted", path)
        rows = _unquoted_rows(lines, path)
    else:
        rows = (Row(number, line.split("\t")) for number, line in enumerate(lines, start=1))
    return (row for row in rows if any(map(str.strip, row.cells)))


def _is_from_spreadsheet(lines: list[str]) -> bool:
    """Whether every cell that holds a quote is quoted, and some quote is doubled."""
    if not any('""' in line for line in lines):
        return False
    parts = _QUOTED_CELL.split("\n".join(lines))
    outside, inside = parts[::2], parts[1::2]
    return not any('"' in part for part in outside) and any('"' in part for part in inside)


def _unquoted_rows(lines: list[str], path: str | Path) -> Iterator[Row]:
    reader, number = csv.reader((f"{line}\n" for line in lines), csv.excel_tab), 1
    try:
        for cells in reader:
            # A model reads one line at a time, so a break inside a cell becomes a space.
            yield Row(number, [_BREAKS.sub(" ", cell) for cell in cells])
            number = reader.line_num + 1
    except csv.Error as error:
        raise SutError(f"{path}, line {number}: {error}") from None
