"""Turns a corpus into training examples: the dev split, the tokenizer and the token ids."""

import functools
import io
import logging
import random
from collections.abc import Iterable
from typing import NamedTuple

import sentencepiece

from sut_runtime.errors import SutError, first_line
from sut_runtime.families.base import Task
from sut_runtime.families.sut_config import ModelShape
from sut_runtime.text.corpus import Line, read_corpus
from sut_runtime.text.pieces import placeholder_symbol
from sut_runtime.text.sentencepiece import SentencePieceTokenizer
from sut_runtime.text.tokenizer import Tokenizer
from sut_runtime.text.vocabulary import END_ID, PAD_ID, START_ID, UNKNOWN_ID
from sut_runtime.training.recipe import DataRecipe, ModelRecipe

logger = logging.getLogger(__name__)

_MAX_TOKENIZER_LINES = 2_000_000


class Example(NamedTuple):
    source: list[int]  # ends with END_ID; empty for a language model
    target: list[int]  # ends with END_ID, unless a long line goes on in the next example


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
    """Encodes the lines. Long plain text is split, and a pair that is too long is left out."""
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
