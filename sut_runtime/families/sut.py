"""The Sparse Universal Transformer and the other architectures that `sut train` writes."""

import json
from pathlib import Path
from typing import Any

from sut_runtime.errors import ModelError
from sut_runtime.families.base import Family, Stored
from sut_runtime.families.sut_config import FORMAT_VERSION, ModelConfig
from sut_runtime.files import blaming
from sut_runtime.records import build
from sut_runtime.text.directions import Directions
from sut_runtime.text.moses import MosesTokenizer
from sut_runtime.text.seen import SEEN_FILE
from sut_runtime.text.sentencepiece import SentencePieceTokenizer
from sut_runtime.text.symbols import SymbolTokenizer
from sut_runtime.text.tokenizer import Tokenizer
from sut_runtime.text.vocabulary import FAIRSEQ_SYMBOLS, Vocabulary

VOCABULARY_FILE = "vocabulary.json"
TOKENIZER_FILES = {"sentencepiece": "sentencepiece.model", "moses-bpe": "bpe.codes"}


class Sut(Family):
    name = "sut"

    def __init__(self, config: dict[str, Any]) -> None:
        # The version comes first: a newer format may have fields that this release lacks.
        if isinstance(version := config["format_version"], int) and version > FORMAT_VERSION:
            raise ModelError(
                f"format_version {version} is newer than this release reads "
                f"({FORMAT_VERSION}); upgrade sut-serve"
            )
        self.config = build(ModelConfig, config)
        self.spec = self.config.shape.to_spec()
        self._tokenizer_file = TOKENIZER_FILES.get(self.config.tokenizer)
        names = (VOCABULARY_FILE, self._tokenizer_file, SEEN_FILE)
        self.text_files = [[name] for name in names if name]
        self.halting_threshold = self.config.halting_threshold
        self.segment_tokens = self.config.segment_tokens

    def stored(self, name: str) -> Stored:
        return Stored([stored_name(name)])

    def read_text(self, folder: Path) -> tuple[Tokenizer, Directions]:
        encoder, decoder = self.spec.encoder or self.spec.decoder, self.spec.decoder
        with blaming(folder / VOCABULARY_FILE) as path:
            symbols = json.loads(path.read_bytes())
            source = _vocabulary(symbols, "source", encoder.vocab_size)
            target = _vocabulary(symbols, "target", decoder.vocab_size)
        directions = Directions({d.source: [d.target] for d in self.config.directions})
        if self._tokenizer_file is None:
            return SymbolTokenizer(source, target), directions
        with blaming(folder / self._tokenizer_file) as path:
            return make_tokenizer(self.config, path.read_bytes(), source, target), directions


def stored_name(name: str) -> str:
    """Returns a tensor's name in our files, which omit the number of the first layer."""
    return name.replace(".layers.0.", ".")


def make_tokenizer(
    config: ModelConfig, content: bytes, source: Vocabulary, target: Vocabulary
) -> Tokenizer:
    if config.tokenizer == "sentencepiece":
        return SentencePieceTokenizer(content, source, target)
    direction = config.directions[0]
    return MosesTokenizer(content, source, target, (direction.source, direction.target))


def _vocabulary(data: object, language: str, size: int) -> Vocabulary:
    symbols = data.get(language, data.get("target")) if isinstance(data, dict) else None
    if not isinstance(symbols, list) or not all(isinstance(symbol, str) for symbol in symbols):
        raise ModelError(f"no list of {language} symbols")
    if len(symbols) != size:
        raise ModelError(f"{len(symbols)} {language} symbols, but the model has {size}")
    if tuple(symbols[: len(FAIRSEQ_SYMBOLS)]) != FAIRSEQ_SYMBOLS:
        raise ModelError(f"the {language} symbols must start with {', '.join(FAIRSEQ_SYMBOLS)}")
    return Vocabulary(symbols)
