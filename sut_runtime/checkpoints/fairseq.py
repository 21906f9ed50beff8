"""`sut import-fairseq`, which converts a checkpoint of the SUT authors' code to a model folder."""

import argparse
import logging
import re
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from sut_kernels.spec import Stack
from sut_kernels.tensors import TensorShapes, tensor_shapes
from sut_runtime.checkpoints.fairseq_settings import fairseq_names, is_bookkeeping, read_shape
from sut_runtime.checkpoints.folder import write_folder
from sut_runtime.checkpoints.weights import check_shapes, checked_values, load_pickle, serialise
from sut_runtime.errors import ModelError, SutError
from sut_runtime.families.sut import make_tokenizer, stored_name
from sut_runtime.families.sut_config import Direction, ModelConfig, ModelShape
from sut_runtime.files import blaming, require_new_folder
from sut_runtime.text.decoding import read_lines
from sut_runtime.text.vocabulary import FAIRSEQ_SYMBOLS, Vocabulary

logger = logging.getLogger(__name__)

_OVERWRITE = " #fairseq:overwrite"
_MIN_SHARED_PIECES = 0.5


def import_fairseq(
    checkpoint: Path,
    *,
    source_dict: Path,
    target_dict: Path | None = None,
    sentencepiece: Path | None = None,
    bpe_codes: Path | None = None,
    source: str,
    target: str,
    out: Path,
) -> None:
    tokenizer_path = sentencepiece or bpe_codes
    if tokenizer_path is None or (sentencepiece and bpe_codes):
        raise SutError("give exactly one of --sentencepiece and --bpe-codes")
    require_new_folder(out)
    with blaming(checkpoint):
        settings, theirs = _read_checkpoint(checkpoint)
        shape = read_shape(settings, theirs)
        tensors = _convert(theirs, shape)
    config = ModelConfig(
        task="translate",
        tokenizer="sentencepiece" if sentencepiece else "moses-bpe",
        directions=(Direction(source=source, target=target),),
        shape=shape,
    )
    paths = (source_dict, target_dict or source_dict)
    stacks = shape.to_spec().stacks
    vocabularies = list(map(_read_dictionary, paths, stacks, stacks.values()))
    with blaming(tokenizer_path):
        tokenizer = make_tokenizer(config, tokenizer_path.read_bytes(), *vocabularies)
    for path, vocabulary in dict(zip(paths, vocabularies, strict=True)).items():
        _warn_if_unrelated(path, vocabulary, tokenizer.pieces())
    write_folder(out, config, tokenizer, serialise(tensors))


def _read_checkpoint(path: Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
    with torch.serialization.safe_globals([argparse.Namespace]):
        saved = load_pickle(path)
    try:
        saved = saved if isinstance(saved, dict) else {}
        settings, tensors = saved["cfg"]["model"], dict(saved["model"])
        settings = dict(vars(settings) if isinstance(settings, argparse.Namespace) else settings)
    except (KeyError, TypeError, ValueError):
        raise ModelError("not a fairseq checkpoint: it lacks cfg.model or model") from None
    for name, tensor in tensors.items():
        if not (isinstance(name, str) and isinstance(tensor, Tensor)):
            raise ModelError(f"model entry {name!r} is not a tensor")
    return settings, {name: t for name, t in tensors.items() if not is_bookkeeping(name)}


def _convert(theirs: dict[str, Tensor], shape: ModelShape) -> dict[str, Tensor]:
    theirs = dict(theirs)
    ours = {stored_name(name): size for name, size in tensor_shapes(shape.to_spec()).items()}
    expected: TensorShapes = {}
    for name, (first, *rest) in ours.items():
        parts = fairseq_names(name)
        expected |= dict.fromkeys(parts, (first // len(parts), *rest))
    # A shared embedding is saved under each of its names.
    aliases = {name for r in ("source", "output") for name in fairseq_names(f"embeddings.{r}")}
    copies = {name: theirs.pop(name) for name in sorted(aliases & theirs.keys() - expected.keys())}
    check_shapes({name: tuple(tensor.shape) for name, tensor in theirs.items()}, expected)
    tensors = {
        name: torch.cat(
            [checked_values(part, theirs[part]) for part in fairseq_names(name)]
        ).float()
        for name in ours
    }
    for name, copy in copies.items():
        if not torch.equal(checked_values(name, copy).float(), tensors["embeddings.target"]):
            raise ModelError(f"tensor {name} differs from the embedding that it is said to share")
    return tensors


def _read_dictionary(path: Path, stack_name: str, stack: Stack) -> Vocabulary:
    symbols = list(FAIRSEQ_SYMBOLS)
    seen = set(symbols)
    for number, line in enumerate(read_lines(path), start=1):
        if not (line := line.rstrip(" \t")):
            continue
        symbol, space, count = line.removesuffix(_OVERWRITE).rpartition(" ")
        if not (space and re.fullmatch(r"-?\d+", count)):
            raise ModelError(f"{path}, line {number}: expected 'symbol count' in a dictionary")
        if symbol in seen and not line.endswith(_OVERWRITE):
            raise ModelError(f"{path}, line {number}: {symbol!r} is in the dictionary twice")
        seen.add(symbol)
        symbols.append(symbol)
    if len(symbols) != stack.vocab_size:
        raise ModelError(
            f"{path}: wrong dictionary: it gives {len(symbols)} symbols, "
            f"but the {stack_name}'s embedding has {stack.vocab_size}"
        )
    return Vocabulary(symbols)


def _warn_if_unrelated(path: Path, vocabulary: Vocabulary, pieces: set[str]) -> None:
    # Single characters say little: any two tokenizers share them, and BPE codes list none.
    symbols = vocabulary.symbols[len(FAIRSEQ_SYMBOLS) :]
    words = [s for s in symbols if len(s.removesuffix("@@")) > 1 and not s.startswith("madeupword")]
    shared = sum(word in pieces for word in words)
    if shared < _MIN_SHARED_PIECES * len(words):
        logger.warning(
            "only %d of the %d pieces in %s are known to the tokenizer; do they belong together?",
            *(shared, len(words), path),
        )
