"""The SUT authors' WMT pipeline: Moses tokenisation, then subword-nmt's byte-pair encoding."""

import io
from collections.abc import Callable

from sut_runtime.errors import ModelError
from sut_runtime.text.tokenizer import Detokenizer, Encoding, Language, Tokenizer
from sut_runtime.text.vocabulary import UNKNOWN_ID, Vocabulary

_JOINER = "@@"
_MAX_CACHED_WORDS = 100_000


class MosesTokenizer(Tokenizer):
    def __init__(
        self, content: bytes, source: Vocabulary, target: Vocabulary, languages: tuple[str, str]
    ) -> None:
        super().__init__(content, source, target)
        try:
            import sacremoses
            from subword_nmt.apply_bpe import BPE
        except ImportError:
            raise ModelError(
                "BPE codes need sacremoses and subword-nmt; install sut-serve's 'moses' extra"
            ) from None
        self._bpe = BPE(io.StringIO(_checked_codes(content)), separator=_JOINER)
        self._splitters = {
            "source": sacremoses.MosesTokenizer(languages[0]),
            "target": sacremoses.MosesTokenizer(languages[1]),
        }
        self._joiner = sacremoses.MosesDetokenizer(languages[1])

    def encode(self, text: str, language: Language, *, continues: bool = False) -> Encoding:
        words = self._splitters[language].tokenize(text, aggressive_dash_splits=True, escape=True)
        if len(self._bpe.cache) > _MAX_CACHED_WORDS:  # subword-nmt never empties its cache.
            self._bpe.cache = {}
        ids = self.vocabularies[language].ids(self._bpe.segment_tokens(words))
        return Encoding(ids, [None] * len(ids))

    def detokenizer(self, *, continues: bool = False, placeholder: str = "") -> Detokenizer:
        return _Detokenizer(self._join)

    def token_text(self, token_id: int, language: Language) -> str:
        return self.vocabularies[language].symbols[token_id]

    def pieces(self) -> set[str]:
        merged = ("".join(pair) for pair in self._bpe.bpe_codes)
        return {m.removesuffix("</w>") if m.endswith("</w>") else m + _JOINER for m in merged}

    def _join(self, ids: list[int]) -> str:
        pieces = "".join(f"{self.token_text(i, 'target')} " for i in ids if i >= UNKNOWN_ID)
        return str(self._joiner.detokenize(pieces.replace(f"{_JOINER} ", "").split()))


class _Detokenizer(Detokenizer):
    """Moses looks ahead to place spaces, so no text is final before the end."""

    def __init__(self, join: Callable[[list[int]], str]) -> None:
        super().__init__()
        self._join = join
        self._ids: list[int] = []

    def push(self, token_id: int) -> None:
        self._ids.append(token_id)
        self.spans.append(None)

    def finish(self) -> None:
        self.text = self._join(self._ids)


def _checked_codes(content: bytes) -> str:
    """Check the BPE codes and return them, since subword-nmt exits the process on a bad line."""
    try:
        lines = content.decode("utf-8-sig").replace("\r\n", "\n").rstrip("\n").split("\n")
    except UnicodeDecodeError:
        raise ModelError("the BPE codes are not UTF-8 text") from None
    if lines[0].strip() != "#version: 0.2" or len(lines) < 2:
        raise ModelError("BPE codes must start with '#version: 0.2' and hold at least one merge")
    for number, line in enumerate(lines[1:], start=2):
        if len(line.strip(" ").split(" ")) != 2:
            raise ModelError(f"line {number} of the BPE codes is not two symbols")
    return "\n".join(lines)
