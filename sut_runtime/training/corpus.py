"""Training text: read from TSV, line-aligned pairs or plain text, and turned into ids."""

import functools
import io
import itertools
import logging
import random
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import sentencepiece

from sut_runtime.errors import SutError, first_line
from sut_runtime.families.base import Task
from sut_runtime.families.sut_config import ModelShape
from sut_runtime.text.decoding import read_lines
from sut_runtime.text.pieces import placeholder_symbol
from sut_runtime.text.sentencepiece import SentencePieceTokenizer
from sut_runtime.text.tokenizer import Tokenizer
from sut_runtime.text.vocabulary import END_ID, PAD_ID, START_ID, UNKNOWN_ID
from sut_runtime.training.recipe import DataRecipe, ModelRecipe
from sut_runtime.training.tsv import read_rows

logger = logging.getLogger(__name__)

_MAX_TOKENIZER_LINES = 2_000_000
_SIDE = r"[1-9][0-9]{0,3}(?:\+[1-9][0-9]{0,3})*"


class Line(NamedTuple):
    source: str  # empty for a language model
    target: str


class Example(NamedTuple):
    source: list[int]  # ends with END_ID; empty for a language model
    target: list[int]  # ends with END_ID, unless a long line goes on in the next example


def read_corpus(
    task: Task,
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


def read_train_and_dev(
    task: Task, data: DataRecipe, *, literal_quotes: bool = False
) -> tuple[list[Line], list[Line]]:
    read = functools.partial(read_corpus, task, columns=data.columns, literal_quotes=literal_quotes)
    train = read(data.train, data.train_target)
    if data.dev or data.dev_target:
        return train, read(data.dev, data.dev_target)
    distinct = list(dict.fromkeys(train))
    if len(distinct) < 2:
        raise SutError("one line is too little to train on and validate with")
    dev = random.Random(0).sample(distinct, max(1, min(data.held_out, len(distinct) // 10)))
    logger.info("no dev file: %d training lines are held out for validation", len(dev))
    held_out = set(dev)
    return [line for line in train if line not in held_out], dev


def train_tokenizer(lines: list[Line], model: ModelRecipe) -> SentencePieceTokenizer:
    if len(lines) > _MAX_TOKENIZER_LINES:
        lines = random.Random(0).sample(lines, _MAX_TOKENIZER_LINES)
    written = io.BytesIO()
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=(text for line in lines for text in line if text),
            model_writer=written,
            model_type="bpe",
            vocab_size=model.vocab_size,
            hard_vocab_limit=False,  # a small corpus gets a smaller vocabulary
            byte_fallback=True,
            split_digits=True,
            character_coverage=0.9999,
            max_sentence_length=1 << 16,
            control_symbols=[placeholder_symbol(i) for i in range(model.placeholders)],
            bos_id=START_ID,
            pad_id=PAD_ID,
            eos_id=END_ID,
            unk_id=UNKNOWN_ID,
            minloglevel=2,
        )
    except (RuntimeError, ValueError) as error:
        cause = first_line(RuntimeError(str(error).rpartition("] ")[2]))
        raise SutError(f"cannot make model.vocab_size={model.vocab_size} pieces: {cause}") from None
    return SentencePieceTokenizer.with_own_pieces(written.getvalue())


def encode_corpus(lines: Iterable[Line], tokenizer: Tokenizer, shape: ModelShape) -> list[Example]:
    """A long line of plain text becomes several examples. A pair that is too long is left out."""
    examples, too_long = [], 0
    limit = shape.decoder.max_positions
    for line in lines:
        target = [*tokenizer.encode(line.target, "target").ids, END_ID]
        if shape.encoder is None:
            examples += [Example([], target[i : i + limit]) for i in range(0, len(target), limit)]
            continue
        example = Example([*tokenizer.encode(line.source, "source").ids, END_ID], target)
        if fits(example, shape):
            examples.append(example)
        else:
            too_long += 1
    if not examples:
        raise SutError("every pair is longer than model.max_positions")
    if too_long:
        logger.warning("%d pairs are longer than model.max_positions, and are left out", too_long)
    return examples


def fits(example: Example, shape: ModelShape) -> bool:
    source_limit = (shape.encoder or shape.decoder).max_positions
    return (
        len(example.source) <= source_limit and len(example.target) <= shape.decoder.max_positions
    )


def _read_plain(path: str) -> list[Line]:
    lines = [Line("", text) for text in read_lines(path) if text.strip()]
    if lines and all(line.target.count("\t") == 1 for line in lines):
        logger.warning("%s looks like TSV pairs; a language model reads each line whole", path)
    return lines


def parse_columns(columns: str) -> list[list[int]]:
    """`2+3,1` makes the source of columns 2 and 3, with " ; " between, and the target of column 1.

    Gives each side's columns, counted from 0.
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
        sound = (" ; ".join(own) if all(map(str.strip, own)) else "" for own in texts)
        yield _checked_pair(Line(*sound), path, number)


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
