"""Grammars in llguidance's Lark, compiled for one model's tokens.

llguidance counts its work for each mask, and gives up at its limits. Compiling is less well
bounded, so a caller's grammar must first pass `trials.try_grammar`.
"""

import re
from collections.abc import Iterator

from llguidance import LLMatcher, LLParserLimits, LLTokenizer, TokenizerWrapper

from sut_kernels.spec import SpecialTokens
from sut_runtime.errors import GrammarError
from sut_runtime.text.chat_tokenizer import ChatTokenizer
from sut_runtime.text.pieces import PieceTokenizer, piece_bytes
from sut_runtime.text.tokenizer import Tokenizer

_LIMITS = LLParserLimits(verbose_errors=False)
_FORCED_BYTES = 128  # of a forced text, which is split afresh for each of its tokens
_MAX_CAUSE = 300  # characters
# A complaint's place and quotation are of the Lark, which the caller never wrote.
_NOISE = re.compile(
    r"^at \d+\(\d+\): |failed to compile JSON schema: |\n +\d+ \| .*|\n +\^+|\. Enable '.*"
    r"|<non-verbose/>"
)


class Matcher:
    """A grammar that has read some tokens. Several threads may copy one that none advances."""

    def __init__(self, inner: LLMatcher, speller: "_Speller") -> None:
        self._inner, self._speller = inner, speller

    def copy(self) -> "Matcher":
        return Matcher(self._inner.deep_copy(), self._speller)

    def allowed(self) -> bytes:
        """Give a bit for each token. Those of the end tokens are set where the text may end."""
        mask = self._inner.compute_bitmask()
        self._check()
        return mask

    def advance(self, token: int) -> None:
        self._inner.consume_token(token)
        self._check()

    def go_back(self, tokens: int) -> None:
        self._inner.rollback(tokens)
        self._check()

    def may_end_before(self, tail: str, ids: list[int]) -> bool:
        """Whether the text of `ids` is whole without `tail`, which may start inside a token."""
        pieces = [self._speller.text_bytes(token) for token in ids]
        # The tail's last token may end inside a character, which the text has as U+FFFD.
        left = b"".join(pieces).rfind(tail.removesuffix("\ufffd").encode())
        kept: list[int] = []
        for token, piece in zip(ids, pieces, strict=True):
            if len(piece) > left:
                kept += self._speller.longest_first(piece[:left])
                break
            kept.append(token)
            left -= len(piece)
        inner = self._inner.deep_copy()
        return left >= 0 and inner.consume_tokens(kept) and inner.is_accepting()

    def _check(self) -> None:
        if self._inner.is_error():
            raise GrammarError(explained(self._inner.get_error()))


class GrammarCompiler:
    def __init__(self, tokenizer: Tokenizer, special: SpecialTokens) -> None:
        self._speller = _Speller(tokenizer, special)
        self._tokenizer = LLTokenizer(TokenizerWrapper(self._speller), eos_token=[*special.ends])

    def compile(self, lark: str) -> Matcher:
        """This releases the GIL. It also makes the first mask, so a dead end is found at once."""
        inner = LLMatcher(self._tokenizer, lark, log_level=0, limits=_LIMITS)
        (matcher := Matcher(inner, self._speller)).allowed()
        return matcher


class _Speller:
    """A tokenizer as llguidance wants it. It is called to split the text that a grammar forces."""

    def __init__(self, tokenizer: Tokenizer, special: SpecialTokens) -> None:
        vocabulary, self._tokenizer = tokenizer.vocabularies["target"], tokenizer
        if isinstance(tokenizer, ChatTokenizer):
            self.tokens = [tokenizer.token_bytes(token) for token in range(len(vocabulary))]
        elif isinstance(tokenizer, PieceTokenizer):
            self.tokens = [piece_bytes(symbol) for symbol in vocabulary.symbols]
        else:
            raise GrammarError("the text of this model's tokens depends on their neighbours")
        self.eos_token_id, self.bos_token_id = special.end, None
        silent = {*vocabulary.control_ids, *vocabulary.unknown_ids, *special.ends, special.pad}
        self._special = {*range(len(vocabulary))} & silent
        self.special_token_ids = [*self._special]
        for token in self._special:  # One with no name would count as the byte 0xFF.
            self.tokens[token] = self.tokens[token] or b"<unused>"
        self._ids = {piece: i for i, piece in enumerate(self.tokens) if i not in self._special}
        self._longest = max(map(len, self._ids))

    def __call__(self, content: bytes) -> list[int]:
        """Split as the model's tokenizer does, unless that alters it or finds a special token."""
        text = content[:_FORCED_BYTES].decode(errors="ignore")
        ids, content = self._tokenizer.encode(text, "target", continues=True).ids, text.encode()
        is_exact = self._special.isdisjoint(ids) and b"".join(map(self.text_bytes, ids)) == content
        return ids if is_exact else [*self.longest_first(content)]

    def text_bytes(self, token: int) -> bytes:
        return b"" if token in self._special else self.tokens[token]

    def longest_first(self, content: bytes) -> Iterator[int]:
        """Spell as much of the start of `content` as the vocabulary can."""
        start = 0
        while start < len(content):
            ends = range(min(start + self._longest, len(content)), start, -1)
            if (end := next((end for end in ends if content[start:end] in self._ids), 0)) == 0:
                return
            yield self._ids[content[start:end]]
            start = end


def explained(complaint: str) -> str:
    """Put one of llguidance's complaints in a line that a user can read."""
    if "NoExtensionBias" in complaint:
        return "no token can come next"
    cause = " ".join(_NOISE.sub("", complaint).split())
    if len(cause) > _MAX_CAUSE:  # The middle is a quotation, and the reason comes last.
        cause = f"{cause[: _MAX_CAUSE // 2]} … {cause[-_MAX_CAUSE // 2 :]}"
    return cause
