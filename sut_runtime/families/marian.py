"""Marian, the architecture of the Opus-MT models. Some have one target language and some many."""

import re
from pathlib import Path
from typing import Any, Literal

from sut_kernels import spec
from sut_runtime.errors import ModelError, first_line
from sut_runtime.families import huggingface as hf
from sut_runtime.families.bart_layout import BartConfig, BartLayout
from sut_runtime.files import blaming
from sut_runtime.records import build, option
from sut_runtime.text.directions import Directions, Prompt
from sut_runtime.text.language_tags import language_name, standard_codes
from sut_runtime.text.sentencepiece import SentencePieceTokenizer
from sut_runtime.text.vocabulary import Vocabulary

_LANGUAGE_TOKEN = re.compile(r">>([a-z]{2,3}(?:_\w+)?)<<")
_TOKENIZER_FILES = ("source.spm", "target.spm", "vocab.json")
_SETTINGS_FILE, _CARD_FILE = "tokenizer_config.json", "README.md"


class _Config(BartConfig):
    decoder_vocab_size: int | None = option(None, ge=4)
    share_encoder_decoder_embeddings: bool = True
    # Early conversions list these. No published model differs, and `transformers` ignores them.
    normalize_before: Literal[False] = False
    normalize_embedding: Literal[False] = False
    add_final_layer_norm: Literal[False] = False
    static_position_embeddings: Literal[True] = True


class _TokenizerSettings(hf.HubRecord):
    source_lang: str = ""
    target_lang: str = ""
    separate_vocabs: bool = False


class Marian(BartLayout):
    name = "marian"
    text_files = tuple(
        [name] for name in (*_TOKENIZER_FILES, "target_vocab.json", _SETTINGS_FILE, _CARD_FILE)
    )

    def __init__(self, config: dict[str, Any]) -> None:
        self.config = c = build(_Config, config)
        shared = c.share_encoder_decoder_embeddings
        target_size = c.vocab_size if shared else c.decoder_vocab_size or c.vocab_size
        positions = spec.Sinusoids(first_position=0, endpoint=False)
        self.spec = spec.ModelSpec(
            encoder=c.stack("encoder", c.vocab_size, "post", positions),
            decoder=c.stack("decoder", target_size, "post", positions),
            special_tokens=c.special_tokens,
            tie_source_embedding=shared and c.tie_word_embeddings,
            logit_bias=True,
        )

    def read_text(self, folder: Path) -> tuple[SentencePieceTokenizer, Directions]:
        for name in _TOKENIZER_FILES:
            if not (folder / name).exists():
                raise ModelError(
                    f"{folder} has no {name}; Marian needs {', '.join(_TOKENIZER_FILES)}"
                )
        settings = hf.read_record(_TokenizerSettings, folder / _SETTINGS_FILE)
        target_file = "target_vocab.json" if settings.separate_vocabs else "vocab.json"
        source = self._vocabulary(folder / "vocab.json", self.config.vocab_size)
        target = self._vocabulary(folder / target_file, self.spec.decoder.vocab_size)
        with blaming(folder / "source.spm") as path:
            tokenizer = SentencePieceTokenizer(path.read_bytes(), source, target)
        with blaming(folder / "target.spm") as path:
            tokenizer.set_target_model(path.read_bytes())
        return tokenizer, _directions(settings, hf.language_ids(source, _LANGUAGE_TOKEN), folder)

    def _vocabulary(self, path: Path, size: int) -> Vocabulary:
        with blaming(path):
            symbols = hf.read_symbols(path)
            return hf.make_vocabulary(symbols, size, self.spec.special_tokens, _LANGUAGE_TOKEN)


def _directions(settings: _TokenizerSettings, tokens: dict[str, int], folder: Path) -> Directions:
    """Lists the directions. With several targets, a token such as >>fra<< chooses one."""
    if not settings.source_lang or not (tokens or settings.target_lang):
        raise ModelError(
            f"{folder / _SETTINGS_FILE} must name the model's languages, "
            'as in {"source_lang": "en", "target_lang": "de"}'
        )

    def prompt(source: str, target: str) -> Prompt:
        return Prompt([tokens[target]] if tokens else [])

    targets = list(tokens or standard_codes([settings.target_lang]))
    sources = list(standard_codes(settings.source_lang.split("+")))
    # A group's code, such as `roa` or `mul`, does not say which languages are in it.
    if sources == ["mul"] or language_name(sources[0]) == sources[0]:
        listed = [code for code in _card_languages(folder / _CARD_FILE) if code not in sources]
        if settings.source_lang != settings.target_lang:
            listed = [code for code in listed if code not in targets]
        sources = listed or sources
    if len(sources) > 2 and set(sources) == set(targets):
        return Directions.among(targets, prompt)
    return Directions({s: [t for t in targets if t != s] or targets for s in sources}, prompt)


def _card_languages(path: Path) -> list[str]:
    from huggingface_hub import metadata_load

    try:
        listed = (metadata_load(path) or {}).get("language", []) if path.exists() else []
    except Exception as error:  # the hub's library passes on YAML's errors
        raise ModelError(f"{path}: damaged front matter ({first_line(error)})") from None
    # YAML reads Norwegian's code, `no`, as false.
    codes = (
        "no" if code is False else str(code)
        for code in (listed if isinstance(listed, list) else [listed])
    )
    return list(standard_codes(code for code in codes if code != "multilingual"))
