"""Reads the text to train or calibrate on: TSV pairs, line-aligned files or plain text."""

import itertools
import logging
import re
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple, TypeVar

from sut_runtime.errors import SutError
from sut_runtime.text.decoding import read_lines
from sut_runtime.text.tsv import read_rows

logger = logging.getLogger(__name__)

T = TypeVar("T")

_SIDE = r"[1-9][0-9]{0,3}(?:\+[1-9][0-9]{0,3})*"


class Line(NamedTuple):
    source: str  # empty for a language model
    target: str


def read_corpus(
    task: Literal["translate", "generate"],
    sources: Sequence[str],
    targets: Sequence[str] = (),
    *,
    columns: str | None = None,
    literal_quotes: bool = False,
) -> list[Line]:
    if columns is not None and (targets or task == "generate"):
        raise SutError("--columns is for pairs in TSV files")
    if task == "generate":
        if targets:
            raise SutError("a language model reads plain text, so it takes no target files")
        lines = [line for path in sources for line in _read_plain(path)]
    elif not targets:
        lines = [line for path in sources for line in _read_tsv(path, columns, literal_quotes)]
    elif len(sources) == len(targets):
        lines = [line for pair in zip(sources, targets, strict=True) for line in _read_pair(*pair)]
    else:
        raise SutError(f"{len(sources)} source files need as many target files, not {len(targets)}")
    if not lines:
        raise SutError(f"{', '.join(sources)}: no text")
    return lines


def spread(lines: Sequence[T], most: int) -> list[T]:
    """Returns up to `most` of the lines, evenly spaced."""
    count = min(most, len(lines))
    return [lines[number * len(lines) // count] for number in range(count)]


def _read_plain(path: str) -> list[Line]:
    lines = [Line("", text) for text in read_lines(path) if text.strip()]
    if lines and all(line.target.count("\t") == 1 for line in lines):
        logger.warning("%s looks like TSV pairs; a language model reads each line whole", path)
    return lines


def parse_columns(columns: str) -> list[list[int]]:
    """Returns the source's columns and the target's, counted from 0.

    `2+3,1` joins columns 2 and 3 with " ; " as the source, and takes column 1 as the target.
    """
    if not re.fullmatch(f"{_SIDE},{_SIDE}", sides := columns.replace(" ", "")):
        raise SutError(
            f"--columns takes the source's and target's, as 1,2 or 2+3,1; not {columns[:40]!r}"
        )
    return [[int(column) - 1 for column in side.split("+")] for side in sides.split(",")]


def _read_tsv(path: str, columns: str | None, literal_quotes: bool) -> Iterator[Line]:
    sides = [[0], [1]] if columns is None else parse_columns(columns)
    needed = 1 + max(map(max, sides))
    for number, cells in read_rows(path, literal_quotes=literal_quotes):
        # A spreadsheet writes a tab for each empty column that was ever used.
        if len(cells) < needed or (columns is None and any(map(str.strip, cells[2:]))):
            cause = f"--columns asks for column {needed}, but the line has {len(cells)}"
            if columns is None:
                advice = "; choose with --columns" if len(cells) > needed else ""
                cause = f"expected source TAB target, found {len(cells) - 1} tabs{advice}"
            raise SutError(f"{path}, line {number}: {cause}")
        texts = [[cells[column] for column in side] for side in sides]
        joined = (" ; ".join(side) if all(map(str.strip, side)) else "" for side in texts)
        yield _checked_pair(Line(*joined), path, number)


def _read_pair(source_path: str, target_path: str) -> Iterator[Line]:
    both = itertools.zip_longest(read_lines(source_path), read_lines(target_path))
    for number, (source, target) in enumerate(both, start=1):
        if source is None or target is None:
            shorter = source_path if source is None else target_path
            raise SutError(f"{shorter} ends after line {number - 1}, but its partner goes on")
        if source.strip() or target.strip():
            yield _checked_pair(Line(source, target), f"{source_path} and {target_path}", number)


def _checked_pair(line: Line, name: str, number: int) -> Line:
    if not (line.source.strip() and line.target.strip()):
        raise SutError(f"{name}, line {number}: one side of the pair is empty")
    return line
