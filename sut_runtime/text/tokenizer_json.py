"""Hugging Face's tokenizer.json, where it holds a converted SentencePiece model."""

import json
from collections.abc import Callable
from typing import Any

import tokenizers

from sut_runtime.errors import ModelError, first_line
from sut_runtime.text.pieces import WORD_START, PieceTokenizer
from sut_runtime.text.tokenizer import Language, Span
from sut_runtime.text.vocabulary import Vocabulary


class JsonTokenizer(PieceTokenizer):
    def __init__(
        self, content: bytes, make_vocabulary: Callable[[dict[int, str]], Vocabulary]
    ) -> None:
        """`make_vocabulary` is given the file's symbols, by id."""
        description = json.loads(content)
        try:
            symbols = _symbols(description)
            _hide_special_tokens(description)
            self._splitter = tokenizers.Tokenizer.from_str(json.dumps(description))
            self._splitter.no_truncation()
            self._splitter.no_padding()
            first_piece = self.split("a", "source")[0][0]
        except (KeyboardInterrupt, SystemExit):
            raise
        except BaseException as error:  # A panic in the library's Rust is not an Exception.
            raise ModelError(f"not a tokenizer, or a damaged one ({first_line(error)})") from None
        if not first_piece.startswith(WORD_START):
            raise ModelError(f"its words do not start with {WORD_START}, as SentencePiece's do")
        vocabulary = make_vocabulary(symbols)
        super().__init__(b"", vocabulary, vocabulary)

    def split(self, text: str, language: Language) -> tuple[list[str], list[Span]]:
        # SentencePiece drops the spaces at both ends, and some conversions forget to.
        start = len(text) - len(text.lstrip())
        encoded = self._splitter.encode(text.strip(), add_special_tokens=False)
        return encoded.tokens, [(start + first, start + last) for first, last in encoded.offsets]

    def pieces(self) -> set[str]:
        vocabulary = self.vocabularies["source"]
        return {symbol for symbol in vocabulary.symbols if symbol in vocabulary}


def _symbols(description: Any) -> dict[int, str]:
    pieces = description["model"]["vocab"]  # a list of (piece, score), or ids by piece
    if isinstance(pieces, list):
        pieces = enumerate(piece for piece, _ in pieces)
    else:
        pieces = ((i, piece) for piece, i in pieces.items())
    added = description.get("added_tokens") or []
    return dict(pieces) | {int(token["id"]): str(token["content"]) for token in added}


def _hide_special_tokens(description: Any) -> None:
    """Remove the special tokens, so that `</s>` in a user's text is split like any other text."""
    added = description.get("added_tokens") or []
    special = {token["content"] for token in added if token["special"]}
    description["added_tokens"] = [token for token in added if not token["special"]]
    description["post_processor"] = None
    if isinstance(description["model"]["vocab"], list):
        for entry in description["model"]["vocab"]:
            if entry[0] in special:
                entry[0] += " "  # Nothing matches this, since spaces have become WORD_START.
