"""What the families in Hugging Face's layout have in common."""

import json
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, ClassVar, Literal

from pydantic import ConfigDict

from sut_kernels.spec import Activation, SpecialTokens
from sut_runtime.errors import ModelError
from sut_runtime.files import blaming
from sut_runtime.records import AnyRecord, Items, Record, build
from sut_runtime.text.language_tags import standard_codes
from sut_runtime.text.pieces import PieceTokenizer
from sut_runtime.text.sentencepiece import SentencePieceTokenizer, list_pieces
from sut_runtime.text.tokenizer_json import JsonTokenizer
from sut_runtime.text.vocabulary import UNKNOWN_TEXT, Vocabulary

TOKENIZER_FILE = "tokenizer.json"
MAX_LAYERS = 256

ActivationName = Literal["relu", "gelu", "gelu_new", "gelu_pytorch_tanh", "silu", "swish"]
ACTIVATIONS: dict[str, Activation] = {
    "relu": "relu",
    "gelu": "gelu",
    "gelu_new": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "silu": "swish",
    "swish": "swish",
}
_UNUSED_SYMBOL = re.compile(r"<extra_id_\d+>|<mask>|madeupword\d+|<unused \d+>")


class HubRecord(Record):
    """A record that ignores unknown fields, since these files hold many that only training uses."""

    model_config = ConfigDict(extra="ignore")


class HubConfig(HubRecord):
    generator_suffixes: ClassVar[tuple[str, ...]] = (
        "ForConditionalGeneration",
        "MTModel",
        "WithLMHeadModel",
    )

    architectures: Items[str] = ()
    is_encoder_decoder: Literal[True] = True
    quantization_config: Any = None
    auto_map: Any = None

    def model_post_init(self, _: Any) -> None:
        if self.quantization_config:
            raise ValueError("quantization_config is not supported; use the unquantised weights")
        if self.auto_map:
            raise ValueError("auto_map names code from the repository, which is never run")
        for name in self.architectures:
            if not name.endswith(self.generator_suffixes):
                raise ValueError(f"the architecture {name[:80]!r} is not one that generates text")


def read_record(kind: type[AnyRecord], path: Path) -> AnyRecord:
    """Reads a JSON file as a record. A missing file gives the record's defaults."""
    with blaming(path):
        return build(kind, json.loads(path.read_bytes()) if path.exists() else {})


def read_symbols(path: Path) -> dict[int, str]:
    """Reads a vocab.json as symbols by id. Call it inside `blaming`, so errors name the file."""
    ids = json.loads(path.read_bytes())
    if not isinstance(ids, dict) or not all(type(i) is int for i in ids.values()):
        raise ModelError("not a table of pieces and their ids")
    return {i: symbol for symbol, i in ids.items()}


def make_vocabulary(
    symbols: Mapping[int, str], size: int, special: SpecialTokens, language_token: re.Pattern[str]
) -> Vocabulary:
    """Lists a symbol for each of the model's `size` ids, which may outnumber the tokenizer's."""
    for token_id, symbol in symbols.items():
        never_read = symbol == "<pad>" or _UNUSED_SYMBOL.fullmatch(symbol)
        if not 0 <= token_id < size and not never_read:
            raise ModelError(
                f"{symbol[:40]!r} has id {token_id}, but the model has only {size}; "
                "is this another model's tokenizer?"
            )
    listed = [symbols.get(i, f"<unused {i}>") for i in range(size)]
    if UNKNOWN_TEXT not in listed:
        raise ModelError(f"it has no {UNKNOWN_TEXT}")
    controls = (i for i, s in enumerate(listed) if s == "<s>" or language_token.fullmatch(s))
    return Vocabulary(
        listed,
        unknown_id=listed.index(UNKNOWN_TEXT),
        control_ids={*(i for i in special.ids if i < size), *controls},
        unused_ids=[i for i, symbol in enumerate(listed) if _UNUSED_SYMBOL.fullmatch(symbol)],
    )


def read_tokenizer(
    sentencepiece: Path,
    vocabulary_of: Callable[[Mapping[int, str]], Vocabulary],
    symbols_of: Callable[[list[str]], list[str]] = list,
) -> PieceTokenizer:
    """Reads the tokenizer.json beside `sentencepiece`, or else that file, as `transformers` does.

    `symbols_of` gives the model's symbols from the SentencePiece model's pieces.
    """
    if (path := sentencepiece.with_name(TOKENIZER_FILE)).exists():
        with blaming(path):
            return JsonTokenizer(path.read_bytes(), vocabulary_of)
    if not sentencepiece.exists():
        raise ModelError(f"{path.parent} has no tokenizer: {path.name} or {sentencepiece.name}")
    with blaming(sentencepiece):
        content = sentencepiece.read_bytes()
        vocabulary = vocabulary_of(dict(enumerate(symbols_of(list_pieces(content)))))
        return SentencePieceTokenizer(content, vocabulary, vocabulary)


def language_ids(vocabulary: Vocabulary, language_token: re.Pattern[str]) -> dict[str, int]:
    """Maps BCP 47 tags to language tokens' ids. The pattern's last group is the model's code."""
    found = filter(None, map(language_token.fullmatch, vocabulary.controls))
    by_code = {match[match.lastindex or 0]: vocabulary.controls[match[0]] for match in found}
    return {tag: by_code[code] for tag, code in standard_codes(by_code).items()}
