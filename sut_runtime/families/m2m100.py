"""M2M100, and NLLB-200, which is the same architecture with another tokenizer."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from sut_kernels import spec
from sut_runtime.errors import ModelError
from sut_runtime.families import huggingface as hf
from sut_runtime.families.bart_layout import BartConfig, BartLayout
from sut_runtime.files import blaming
from sut_runtime.records import Items, build
from sut_runtime.text.directions import Directions, Prompt
from sut_runtime.text.pieces import PieceTokenizer
from sut_runtime.text.sentencepiece import SentencePieceTokenizer
from sut_runtime.text.vocabulary import FAIRSEQ_SYMBOLS, Vocabulary

_M2M100_TOKEN, _NLLB_TOKEN = re.compile(r"__([a-z]{2,3})__"), re.compile(r"[a-z]{3}_[A-Z][a-z]{3}")
_PIECES_FILE, _VOCABULARY_FILE = "sentencepiece.bpe.model", "vocab.json"
_SETTINGS_FILE, _SPECIAL_TOKENS_FILE = "tokenizer_config.json", "special_tokens_map.json"
# M2M100's language tokens take the ids after vocab.json's, in this order. Its files may not say so.
M2M100_LANGUAGES = """
    af am ar ast az ba be bg bn br bs ca ceb cs cy da de el en es et fa ff fi fr fy ga gd gl gu ha
    he hi hr ht hu hy id ig ilo is it ja jv ka kk km kn ko lb lg ln lo lt lv mg mk ml mn mr ms my
    ne nl no ns oc or pa pl ps pt ro ru sd si sk sl so sq sr ss su sv sw ta th tl tn tr uk ur uz
    vi wo xh yi yo zh zu
"""


class _TokenizerSettings(hf.HubRecord):
    language_codes: Literal["m2m100"] = "m2m100"
    legacy_behaviour: Literal[False] = False  # True would put NLLB's language token last


class _SpecialTokens(hf.HubRecord):
    additional_special_tokens: Items[Any] = ()


class M2M100(BartLayout):
    name = "m2m100"
    text_files = (
        *([name] for name in (_SETTINGS_FILE, _SPECIAL_TOKENS_FILE, _VOCABULARY_FILE)),
        (hf.TOKENIZER_FILE, _PIECES_FILE),
    )

    def __init__(self, config: dict[str, Any]) -> None:
        self.config = c = build(BartConfig, config)
        positions = spec.Sinusoids(first_position=c.pad_token_id + 1, endpoint=True)
        self.spec = spec.ModelSpec(
            encoder=c.stack("encoder", c.vocab_size, "pre", positions),
            decoder=c.stack("decoder", c.vocab_size, "pre", positions),
            special_tokens=c.special_tokens,
            tie_source_embedding=c.tie_word_embeddings,
        )

    def read_text(self, folder: Path) -> tuple[PieceTokenizer, Directions]:
        """Reads the tokenizer. Source and output must each start with their language's token."""
        hf.read_record(_TokenizerSettings, folder / _SETTINGS_FILE)
        is_nllb = not (folder / _VOCABULARY_FILE).exists()
        tokenizer = self._nllb_tokenizer(folder) if is_nllb else self._m2m100_tokenizer(folder)
        token = _NLLB_TOKEN if is_nllb else _M2M100_TOKEN
        ids = hf.language_ids(tokenizer.vocabularies["source"], token)
        if len(ids) < 2:
            raise ModelError(
                f"{folder} has no language tokens: M2M100 needs {_VOCABULARY_FILE}, and NLLB "
                f"{hf.TOKENIZER_FILE} or {_SPECIAL_TOKENS_FILE}"
            )
        return tokenizer, Directions.among(ids, lambda s, t: Prompt([ids[s]], [ids[t]]))

    def _m2m100_tokenizer(self, folder: Path) -> PieceTokenizer:
        with blaming(folder / _VOCABULARY_FILE) as path:
            symbols = hf.read_symbols(path)
            tokens = (f"__{code}__" for code in M2M100_LANGUAGES.split())
            vocabulary = self._vocabulary(
                symbols | dict(enumerate(tokens, len(symbols))), _M2M100_TOKEN
            )
        with blaming(folder / _PIECES_FILE) as path:
            return SentencePieceTokenizer(path.read_bytes(), vocabulary, vocabulary)

    def _nllb_tokenizer(self, folder: Path) -> PieceTokenizer:
        listed = hf.read_record(_SpecialTokens, folder / _SPECIAL_TOKENS_FILE)

        def symbols_of(pieces: list[str]) -> list[str]:
            """Fairseq's four special symbols take the place of SentencePiece's three."""
            return [*FAIRSEQ_SYMBOLS, *pieces[3:], *map(str, listed.additional_special_tokens)]

        return hf.read_tokenizer(
            folder / _PIECES_FILE,
            lambda symbols: self._vocabulary(symbols, _NLLB_TOKEN),
            symbols_of,
        )

    def _vocabulary(self, symbols: Mapping[int, str], token: re.Pattern[str]) -> Vocabulary:
        return hf.make_vocabulary(symbols, self.config.vocab_size, self.spec.special_tokens, token)
