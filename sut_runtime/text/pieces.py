"""Tokenizers that write pieces as SentencePiece does: ▁ for a space, <0x41> for a byte.

Pieces are matched to ids by their string, never by a tokenizer's own ids.
"""

import codecs
import itertools
import re
import unicodedata
from abc import abstractmethod
from collections.abc import Callable

from sut_runtime.text.tokenizer import Detokenizer, Encoding, Language, Span, Tokenizer
from sut_runtime.text.vocabulary import UNKNOWN_TEXT, Vocabulary

WORD_START = "▁"
# This goes before a continuation in place of its prompt, and takes the tokenizer's leading space.
PROMPT_MARK = "\U0010fffd"
# The zero-width non-joiner and joiner. Words in Persian and in India's scripts are spelt with them.
_JOINERS = re.compile("[\u200c\u200d]+")
_BYTE_PIECE = re.compile(r"<0x([0-9A-F]{2})>")


def placeholder_symbol(index: int) -> str:
    return f"<placeholder{index}>"


class PieceTokenizer(Tokenizer):
    def __init__(self, content: bytes, source: Vocabulary, target: Vocabulary) -> None:
        super().__init__(content, source, target)
        self._token_bytes = [piece_bytes(symbol) for symbol in target.symbols]
        for token_id in target.control_ids:
            self._token_bytes[token_id] = b""
        for token_id in target.unknown_ids:
            self._token_bytes[token_id] = UNKNOWN_TEXT.encode()
        if source.symbols == target.symbols:
            symbols = map(placeholder_symbol, itertools.count())
            self.placeholder_ids = target.ids(itertools.takewhile(target.__contains__, symbols))
        self._placeholders = frozenset(self.placeholder_ids)

    @abstractmethod
    def split(self, text: str, language: Language) -> tuple[list[str], list[Span]]:
        """Return the pieces of a text, and where each one lies in it."""

    def encode(self, text: str, language: Language, *, continues: bool = False) -> Encoding:
        pieces, spans = self.split(PROMPT_MARK + text if continues else text, language)
        if continues:
            skipped = sum(start == 0 and end <= 1 for start, end in spans)
            pieces, spans = pieces[skipped:], [(max(a - 1, 0), b - 1) for a, b in spans[skipped:]]
        vocabulary = self.vocabularies[language]
        ids = vocabulary.ids(pieces)
        if language == "source" and vocabulary.unknown_id in ids:
            # A joiner only shapes the letters beside it, so a word can be read without one.
            kept = [
                at
                for at, span in enumerate(spans)
                if ids[at] != vocabulary.unknown_id or not _JOINERS.fullmatch(text, *span)
            ]
            ids, spans = [ids[at] for at in kept], [spans[at] for at in kept]
        return Encoding(ids, list(spans))

    def detokenizer(self, *, continues: bool = False, placeholder: str = "") -> Detokenizer:
        def token_bytes(token_id: int) -> bytes:
            replaced = placeholder and token_id in self._placeholders
            return placeholder.encode() if replaced else self._token_bytes[token_id]

        return ByteDetokenizer(token_bytes, strip_space=not continues)

    def spells(self, character: str) -> bool:
        """Whether the model reads the character as it is: not normalised, as ² is to 2, and not
        as bytes, which a model hardly learns.

        A rare capital may come as bytes, or no sentence that starts with it would be translated.
        A joiner always passes: either it has a piece, or the normaliser or `encode` removes it.
        """
        if _JOINERS.fullmatch(character):
            return True
        if not super().spells(character):
            return False
        pieces = self.split(character, "source")[0]
        if any(map(_BYTE_PIECE.fullmatch, pieces)):
            return character.isascii() and character.isupper() and self.spells(character.lower())
        unaltered = "".join(pieces).lstrip(WORD_START) == character
        return unaltered or unicodedata.category(character)[0] in "LP"

    def token_text(self, token_id: int, language: Language) -> str:
        return self.vocabularies[language].symbols[token_id].replace(WORD_START, " ")


class ByteDetokenizer(Detokenizer):
    def __init__(self, token_bytes: Callable[[int], bytes], *, strip_space: bool) -> None:
        super().__init__()
        self._token_bytes = token_bytes
        self._strip_space = strip_space
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")

    def push(self, token_id: int) -> None:
        start, content = len(self.text), self._token_bytes(token_id)
        added = self._decoder.decode(content)
        self.text += added.lstrip(" ") if self._strip_space and not start else added
        self.spans.append((start, len(self.text)) if content else None)

    def finish(self) -> None:
        self.text += self._decoder.decode(b"", final=True)


def piece_bytes(piece: str) -> bytes:
    byte = _BYTE_PIECE.fullmatch(piece)
    return bytes.fromhex(byte[1]) if byte else piece.replace(WORD_START, " ").encode()
